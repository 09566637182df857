"""Cuts a file into claims: the things in it that are approved one by one. No I/O.

A claim is a digest of text as it was written. It does not vary with the environment, and it can
be computed for any version of the file that git holds. Claims are stored, so the way in which they
are computed is part of the record's format.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from quasard.config import fields, jsonc, layout
from quasard.config.fields import Entry
from quasard.config.spec import EntryError

Claims = frozenset[str]

#: Stands for the listener's settings among the entries. No server can have this name.
HTTP = ""
#: The one claim of a text that may have entries, but does not parse.
UNREADABLE = "unreadable"

_FILTERS = ("allowTools", "denyTools")
# A field that is not listed here needs approval, so a new one is safe by default.
_HARMLESS = ("disabled", "lazy", "idleSeconds", "startSeconds", "callSeconds", "watch", "protocol")
_MOST_LINES = 200
_IDENT = re.compile(r"\$Id: [0-9a-f]{40,64} \$")  # Git may expand `$Id$` to this in a checkout.


def entries(data: bytes) -> dict[str, Entry]:
    """The entries that are switched on and well formed, and the listener's settings.

    Raises Unparsable or EntryError for a file that the loader rejects too.
    """
    document = jsonc.parse(jsonc.decode(data)[0])
    found = layout.entries(document, _ignore)
    settings = document.get("quasar")
    scope = settings.get("defaultScope", "auto") if isinstance(settings, dict) else "auto"
    result = {}
    for name, each in found.items():
        with contextlib.suppress(EntryError):
            if not each.problem and not fields.is_off(each.raw):
                default = {} if scope == "auto" else {"scope": scope}
                result[name] = default | fields.normalize(each.raw, _ignore)
    if isinstance(settings, dict) and isinstance(settings.get("http"), dict):
        result[HTTP] = settings["http"]
    return result


def to_run(name: str, entry: Entry) -> str:
    return _digest("run", name, _without(entry, *_HARMLESS, *_FILTERS))


def to_offer(name: str, entry: Entry) -> str:
    """Apart from `to_run`, so that an edit of a waiting entry's filters does not start it."""
    return _digest("offer", name, _without(entry, *_HARMLESS))


def of_entries(found: Mapping[str, Entry]) -> Claims:
    return frozenset(claim(*each) for each in found.items() for claim in (to_run, to_offer))


def of_config(data: bytes) -> Claims:
    text = ""
    try:
        text = jsonc.decode(data)[0]
        return of_entries(entries(data))
    except (jsonc.Unparsable, EntryError):
        # An encrypted blob, or a pointer to a large file, is no broken version of the file.
        return frozenset({UNREADABLE} if "{" in text else ())


def of_input(path: str, data: bytes) -> Claims:
    """The whole, and each line, so that an edit of one variable does not approve the others."""
    text = data.decode("latin-1").replace("\r\n", "\n")
    lines = [line for line in map(str.strip, text.split("\n")) if line and line[0] != "#"]
    each = (_digest("line", path, line) for line in lines[:_MOST_LINES])
    return frozenset({_digest("input", path, text), *each})


def of_link(path: str, target: bytes) -> Claims:
    return frozenset({_digest("link", path, target.decode("latin-1"))})


def to_read(path: str) -> str:
    """That the file is an input at all, whatever it holds."""
    return _digest("read", path)


def only_narrows(old: Entry, new: Entry) -> bool:
    """Whether `new` runs what `old` does, and offers no tool that `old` hides."""
    allowed, denied = old.get("allowTools"), old.get("denyTools", ())
    return (
        to_run("", old) == to_run("", new)
        and (allowed is None or set(new.get("allowTools", ["*"])) <= set(allowed))
        and set(denied) <= set(new.get("denyTools", ()))
    )


def _without(entry: Entry, *names: str) -> Entry:
    return {name: value for name, value in entry.items() if name not in names}


def _digest(*facts: Any) -> str:
    text = _IDENT.sub("$Id$", json.dumps(facts, sort_keys=True))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _ignore(warning: str) -> None:
    """The loader reports these."""
