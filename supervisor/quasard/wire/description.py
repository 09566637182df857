"""What a server says about itself, and what is learned from how it behaves."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from hashlib import blake2b
from typing import Any

from attrs import define, field, frozen
from msgspec import Raw

from quasard.wire.codec import Message, encode, members_at, text_at
from quasard.wire.revisions import MODERN, SERVER_INFO_KEY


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
    derived: dict[Hashable, Any] = field(factory=dict, repr=False)  # Renderings and indexes.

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


@frozen(eq=False)
class ServerDescription:
    revision: str
    opening: Message  # The result of `initialize` or of `server/discover`.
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
            return members_at(self.opening, "_meta").get(SERVER_INFO_KEY)
        return self.opening.get("serverInfo")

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


@define
class Facts:
    """None means not known yet."""

    speaks_legacy: bool | None = None
    speaks_modern: bool | None = None
    # The kind of client that came last, for which a process is started ahead next time.
    last_called_modern: bool = False
    last_roots: list[Any] = field(factory=list)
    last_capabilities: str | None = None
    asks_roots: bool = False
    asks_roots_at_start: bool = False
    asks_questions: bool = False
    dies_on_cancel: bool = False
    dies_on_ping: bool = False
    versions: dict[str, str] = field(factory=dict)  # By era: the two may differ.

    def note_version(self, offer: ServerDescription) -> None:
        """Forget what a different version of the server taught us."""
        era = offer.era
        version = text_at(members_at(offer.server_info), "version") or ""
        if self.versions.get(era, version) != version:
            self.versions.clear()
            self.speaks_legacy = self.speaks_legacy or None
            self.speaks_modern = self.speaks_modern or None
            self.asks_roots = self.asks_roots_at_start = self.asks_questions = False
            self.dies_on_cancel = self.dies_on_ping = False
        self.versions[era] = version
