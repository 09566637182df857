"""The strings to mask: each value, and each part of one that a server might print alone."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from urllib.parse import quote, unquote

MIN_LENGTH = 8  # Masking shorter values, such as "true" or "8080", would hide ordinary text.

_AFTER_SCHEME = re.compile(r"\b(?:bearer|basic|token|apikey)\s++([^\s\"',]+)", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*+:([^/@\s]++)@")
_QUERY_VALUE = re.compile(r"[?&][^=&?\s]*+=([^&#\s]++)")
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS(?:WORD|WD|PHRASE)|(?:KEY|_PAT|_AUTH)$", re.IGNORECASE)


def secrets_of(
    private: Iterable[str], public: Iterable[str], *, exclude: set[str]
) -> frozenset[str]:
    """All of the `private` values, and the credentials that stand out in `public` ones."""
    found: set[str] = set()
    long_values = [value for value in private if len(value) >= MIN_LENGTH and value not in exclude]
    for value in long_values:
        # Logs are masked a line at a time, and a key in PEM form has many.
        found.update(line.strip() for line in value.splitlines())
        found.add(value)
        if not value.isalnum():
            found.add(quote(value, safe="", errors="replace"))
    for value in (*long_values, *public):
        if " " in value:
            found.update(_AFTER_SCHEME.findall(value))
        if "://" in value:
            for part in _URL_PASSWORD.findall(value) + _QUERY_VALUE.findall(value):
                found.update((part, unquote(part)))
    return frozenset(value for value in found if len(value) >= MIN_LENGTH)


def secrets_among(variables: Collection[tuple[str, str]]) -> frozenset[str]:
    """An agent's environment is mostly ordinary text, so only what looks like a secret counts."""
    named = (value for name, value in variables if _SECRET_NAME.search(name))
    return secrets_of(named, (value for _, value in variables if "://" in value), exclude=set())
