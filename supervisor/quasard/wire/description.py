"""What a server says about itself: its handshake and its lists."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from hashlib import blake2b
from typing import Any, TypeVar

from attrs import field, frozen
from msgspec import Raw

from quasard.wire.codec import Message, encode, members_at, text_at
from quasard.wire.revisions import MODERN, SERVER_INFO_KEY

_T = TypeVar("_T")


@frozen(eq=False)
class Kind:
    """One of the four lists."""

    member: str
    method: str
    capability: str
    key: str

    @property
    def changed(self) -> str:
        return f"notifications/{self.capability}/list_changed"


TOOLS = Kind("tools", "tools/list", "tools", "name")
PROMPTS = Kind("prompts", "prompts/list", "prompts", "name")
RESOURCES = Kind("resources", "resources/list", "resources", "uri")
TEMPLATES = Kind("resourceTemplates", "resources/templates/list", "resources", "uriTemplate")
KINDS = (TOOLS, PROMPTS, RESOURCES, TEMPLATES)


@frozen(eq=False)
class Listing:
    """All pages of one list: each entry still encoded, under its name or URI."""

    entries: Mapping[str, Raw]
    extra: Message  # The result's other members.
    digest: bytes
    _derived: dict[Hashable, tuple[Hashable, Any]] = field(factory=dict, repr=False)

    @classmethod
    def of(cls, kind: Kind, items: Iterable[Any], extra: Message) -> Listing:
        entries: dict[str, Raw] = {}
        for item in items:
            # One server's invalid UTF-8 must not spoil a merged list for the others.
            clean = Raw(encode(item).decode(errors="replace").encode())
            key = text_at(members_at(clean), kind.key)
            if key is not None:
                entries.setdefault(key, clean)
        return cls(entries, extra, blake2b(encode(list(entries.values())), digest_size=8).digest())

    def derive(self, name: Hashable, stamp: Hashable, compute: Callable[[], _T]) -> _T:
        """A rendering or an index of this list, cached under `name` until `stamp` differs."""
        if name not in self._derived or self._derived[name][0] != stamp:
            self._derived[name] = stamp, compute()
        found: _T = self._derived[name][1]
        return found


@frozen(eq=False)
class ServerDescription:
    """What one process answered to the handshake, and its lists."""

    revision: str
    handshake: Message  # The result of `initialize` or of `server/discover`.
    capabilities: dict[str, Any]
    lists: Mapping[Kind, Listing] = field(factory=dict)
    modern: bool = field(init=False)
    server_info: Any = field(init=False)

    @modern.default
    def _is_modern(self) -> bool:
        return self.revision >= MODERN

    @server_info.default
    def _find_server_info(self) -> Any:
        if self.modern:
            return members_at(self.handshake, "_meta").get(SERVER_INFO_KEY)
        return self.handshake.get("serverInfo")

    @property
    def version(self) -> str:
        return text_at(members_at(self.server_info), "version") or ""

    @property
    def era(self) -> str:
        return "modern" if self.modern else "legacy"

    def entries(self, kind: Kind) -> Mapping[str, Raw]:
        return self.lists[kind].entries if kind in self.lists else {}

    def declares(self, capability: str, feature: str | None = None) -> bool:
        declared = self.capabilities.get(capability)
        if feature is None:
            return declared is not None
        return isinstance(declared, dict) and declared.get(feature) not in (None, False)
