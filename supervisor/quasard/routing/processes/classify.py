"""Whether a tool only reads, from its name and its hint. In doubt it may write."""

import re

from quasard.wire.codec import Message, load, members_at
from quasard.wire.description import TOOLS, Listing, ServerDescription

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READS = _words(
    "get list search find read fetch lookup describe show view count check echo ping whoami "
    "calculate calculator resolve"
)
# These change what a later call sees. Real servers mark such tools as read-only, because they
# leave the world outside the process alone, so the name outranks the hint.
_SETS = _words(
    "set unset select switch use choose pick change activate deactivate enable disable toggle "
    "configure init initialize setup start stop begin end restart reset clear open close connect "
    "disconnect reconnect attach detach login logout signin signout authenticate authorize load "
    "unload reload navigate goto cd chdir focus remember forget register unregister subscribe "
    "unsubscribe launch spawn kill terminate cancel resume pause continue next previous think "
    "thinking create add update delete remove save store write put push pop insert append edit "
    "rollback ingest upload import"
)
# Of those, the ones that are mostly nouns or adjectives when they follow a reading verb, as in
# `list_open_issues` or `get_change_log`.
_ALSO_DESCRIBES = _words("open close change start end store update set load import setup launch")
# Whatever the verb, a tool about one of these is about something that its process holds.
_HELD = _words("session sessions cursor conversation repl more")
# These run the caller's own statements, which may open a transaction or change a setting.
_RUNS = _words("sql execute exec eval evaluate run shell command")
_STATEMENTS = _words("sql statement sql_query")
_JOINS = _words("or and then")
# Without a hint, a name must have a reading verb and none of these.
_WRITES = _words(
    "send post replace move rename apply mark install deploy generate download export sync "
    "refresh in out"
)


def reads(name: str, tool: Message) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    verb = next((at for at, word in enumerate(words) if word in _READS), None)
    joined = not _JOINS.isdisjoint(words)
    for at, word in enumerate(words):
        described = verb is not None and at > verb and not joined
        if word in _HELD or (word in _SETS and not (described and word in _ALSO_DESCRIBES)):
            return False
        if word in _RUNS and not (described and word in ("run", "command")):
            return False
    takes_sql = not _STATEMENTS.isdisjoint(members_at(tool, "inputSchema", "properties"))
    if takes_sql or words[-1:] == ["query"]:
        return False
    hint = load(members_at(tool, "annotations").get("readOnlyHint"))
    if hint is not None:
        return hint is True
    return verb is not None and not joined and _WRITES.isdisjoint(words)


def reading_tools(listing: Listing) -> frozenset[str]:
    def find() -> frozenset[str]:
        return frozenset(n for n, tool in listing.entries.items() if reads(n, members_at(tool)))

    return listing.derive("reading", None, find)


def first_writer(description: ServerDescription) -> str | None:
    """The name of a tool that may write, or None if all that are listed only read."""
    listing = description.lists.get(TOOLS)
    reading = reading_tools(listing) if listing else frozenset()
    return next((name for name in description.entries(TOOLS) if name not in reading), None)


def only_reads(description: ServerDescription) -> bool:
    # A server that lists nothing at all is there for methods or tools that it does not list.
    return bool(description.lists) and first_writer(description) is None
