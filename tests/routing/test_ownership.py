"""No statement in routing changes a field of another object."""

import ast

import pytest

from tests.support.harness import ROOT

SOURCES = sorted((ROOT / "supervisor" / "quasard" / "routing").rglob("*.py"))
MUTATORS = {"append", "clear", "discard", "extend", "pop", "popitem", "setdefault", "update"}
# `add` and `remove` are also methods of routing's own classes, which are their fields' owners.
SET_FIELDS = {"clients", "listeners", "listens", "with_resources"}
# The private records of the class that changes them.
RECORDS = {"parked.replies", "self.by_client[call.client][call].requests", "changes.removed"}
RECORDS |= {"changes.added", "changes.restarted", "changes.updated", "changes.invalid"}


def foreign_writes(source):
    for node in ast.walk(ast.parse(source)):
        target = None
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            target = node
        elif isinstance(node, ast.Call) and isinstance(method := node.func, ast.Attribute):
            on_set = getattr(method.value, "attr", None) in SET_FIELDS
            if method.attr in MUTATORS or (on_set and method.attr in ("add", "remove")):
                target = method.value
        while isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Attribute) and ast.unparse(target.value) != "self":
            yield ast.unparse(target)


def test_each_field_is_written_by_its_own_object():
    found = {(path.name, each) for path in SOURCES for each in foreign_writes(path.read_text())}
    assert {each for each in found if each[1] not in RECORDS} == set()


@pytest.mark.parametrize(
    "statement",
    [
        "call.outcome = None",
        "self.slot.used |= True",
        "del session.calls[key]",
        "self._pool.assigned.pop(client)",
        "slot.clients.add(client)",
    ],
)
def test_a_foreign_write_is_found(statement):
    assert list(foreign_writes(statement))
