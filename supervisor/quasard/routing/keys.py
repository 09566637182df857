"""The sharing key: clients with equal keys share a process. Every scope is this one function."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from attrs import evolve, field, frozen

from quasard.config.spec import Era, Scope, ServerSpec
from quasard.wire.codec import Message, canonical, load, members_at
from quasard.wire.description import Facts
from quasard.wire.revisions import UI_EXTENSION

# What a process is told while it may serve any client.
ANY_CLIENT: dict[str, Any] = {
    "roots": {"listChanged": True},
    "sampling": {"tools": {}},
    "elicitation": {"form": {}, "url": {}},
    "extensions": {UI_EXTENSION: {"mimeTypes": ["text/html;profile=mcp-app"]}},
}


@frozen
class Roots:
    uris: tuple[str, ...] = ()
    listed: tuple[Any, ...] = field(default=(), eq=False)

    @classmethod
    def from_reply(cls, reply: Message) -> Roots:
        return cls.of(load(members_at(reply, "result").get("roots")))

    @classmethod
    def of(cls, listed: Any) -> Roots:
        if not isinstance(listed, list):
            return NO_ROOTS
        roots = [root for root in listed if isinstance(root, dict) and "uri" in root]
        return cls(tuple(sorted({str(root["uri"]) for root in roots})), tuple(roots))


NO_ROOTS = Roots()


@frozen
class Traits:
    """All that a key may depend on in a client."""

    identity: Hashable = None
    folder: str | None = None
    environ: Mapping[str, str] = field(factory=dict, repr=False)
    modern: bool = False
    capabilities: dict[str, Any] = ANY_CLIENT
    roots: Roots | None = NO_ROOTS  # None until the client has been asked.


@frozen(cache_hash=True)
class Key:
    """A field is None, or empty, where the server cannot tell clients apart by it."""

    folder: str | None = None
    variables: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    era: Era | None = None
    roots: Roots | None = None
    capabilities: str | None = None
    client: Hashable = None

    @property
    def place(self) -> Key:
        return Key(self.folder, self.variables)

    @property
    def rooted(self) -> bool:
        return self.roots is not None and bool(self.roots.uris)

    @property
    def seat(self) -> Key:
        """What tells processes apart. A client keeps its own one when its roots change."""
        if self.client is None:
            return self
        return Key(self.folder, self.variables, self.era, client=self.client)


EVERYONE = Key()


def scope_of(spec: ServerSpec) -> Scope:
    return spec.implied_scope or spec.scope


def splits_by_era(spec: ServerSpec, facts: Facts) -> bool:
    return bool(facts.speaks_modern) and spec.protocol == "auto" and spec.scope != "shared"


def scope_now(spec: ServerSpec, facts: Facts) -> Scope:
    """The scope, with `auto` as what it has come to."""
    scope = scope_of(spec)
    if scope != "auto":
        return scope
    return "client" if facts.asks_questions else "shared"


def splits(spec: ServerSpec, facts: Facts) -> bool:
    """False if every client's key is `EVERYONE`."""
    if spec.scope == "shared":
        return False
    return scope_now(spec, facts) != "shared" or facts.asks_roots or splits_by_era(spec, facts)


def key_for(spec: ServerSpec, facts: Facts, client: Traits) -> Key | None:
    """None if the answer depends on roots that are not known yet."""
    scope = scope_of(spec)
    key = EVERYONE
    if scope == "shared":
        return key
    if scope != "auto":
        named = (name for name in spec.agent_variables if name in client.environ)
        key = Key(client.folder, tuple((name, client.environ[name]) for name in named))
    if splits_by_era(spec, facts):
        modern = client.modern or facts.speaks_legacy is False
        key = evolve(key, era="modern" if modern else "legacy")
    private = scope == "client"
    # A modern server hears capabilities, and asks for roots, anew in each call.
    if key.era != "modern" and spec.protocol != "modern":
        private = private or (scope == "auto" and facts.asks_questions)
        if facts.asks_roots:
            if client.roots is None:
                return None
            key = evolve(key, roots=client.roots)
        if facts.asks_roots or private:
            key = evolve(key, capabilities=canonical(_declarable(client.capabilities, private)))
    return evolve(key, client=client.identity) if private else key


def _declarable(capabilities: dict[str, Any], private: bool) -> dict[str, Any]:
    """One spelling for equal abilities, so that more clients share."""
    if private:
        return capabilities
    kept = {key: capabilities[key] for key in (*ANY_CLIENT, "tasks") if key in capabilities}
    if "roots" in kept:
        kept["roots"] = ANY_CLIENT["roots"]
    if kept.get("elicitation") == {}:
        kept["elicitation"] = {"form": {}}
    return kept


def why_split(spec: ServerSpec, keys: list[Key]) -> str:
    """Why these keys are several, for `status`."""
    reasons = []
    if any(key.client is not None for key in keys):
        asks = "it asks for sampling or elicitation"
        because = spec.implied_because or ("scope is client" if spec.scope == "client" else asks)
        reasons.append(f"one per client: {because}")
    elif len({key.place for key in keys}) > 1:
        reasons.append(f"one per project: {spec.implied_because or 'scope is project'}")
    if len({(key.roots, key.capabilities) for key in keys if key.client is None}) > 1:
        reasons.append("one per set of roots and capabilities: it asks for roots")
    if len({key.era for key in keys} - {None}) > 1:
        reasons.append("one per protocol era: it speaks both")
    return "; ".join(reasons) or "an old one is stopping"


def describe(key: Key) -> str:
    parts = [
        key.client is not None and "one client",
        key.folder and f"in {key.folder}",
        key.variables and "with its own " + ", ".join(name for name, _ in key.variables),
        key.roots and "roots " + (", ".join(key.roots.uris) or "(none)"),
        key.era and f"{key.era} era",
    ]
    return ", ".join(part for part in parts if isinstance(part, str) and part) or "everyone"
