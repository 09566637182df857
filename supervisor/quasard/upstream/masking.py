"""Keeps secrets out of whatever is written down or shown."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from functools import partial

_MASK = b"***"
_QUOTINGS: tuple[Callable[[str], str], ...] = (
    repr,
    json.dumps,
    partial(json.dumps, ensure_ascii=False),
)


class Masker:
    """Owns the spellings of one server's secrets."""

    def __init__(self) -> None:
        self._forms: list[bytes] = []

    @property
    def longest(self) -> int:
        return len(self._forms[0]) if self._forms else 0

    def add(self, secrets: Iterable[str]) -> None:
        """Old ones stay: a process that was given them may still be running."""
        forms: set[bytes] = set()
        for secret in secrets:
            spellings = {secret}
            for _ in range(2):  # JSON text is often a string inside more JSON.
                spellings |= {quote(each)[1:-1] for each in spellings for quote in _QUOTINGS}
            forms.update(each.encode(errors="replace") for each in spellings)
        # Longest first, or masking a part would leave the rest of the whole to be read.
        self._forms = sorted(forms.union(self._forms), key=len, reverse=True)

    def data(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form, _MASK)
        return data

    def text(self, text: str) -> str:
        return self.data(text.encode(errors="replace")).decode(errors="replace")
