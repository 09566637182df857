"""From a client to its sharing key, as pure functions. Every scope is a case of `key_for`."""

from collections.abc import Hashable, Mapping
from typing import Any

from attrs import evolve, field, frozen

from quasard.config.spec import Era, Scope, ServerSpec
from quasard.routing.client import Client
from quasard.routing.processes.facts import Facts
from quasard.routing.processes.slot import ANY_CLIENT, Key
from quasard.routing.roots import NO_ROOTS, Roots
from quasard.wire.codec import canonical

EVERYONE = Key()


@frozen
class Traits:
    """All that a key may depend on in a client, apart from its roots."""

    identity: Hashable = None
    folder: str | None = None
    environ: Mapping[str, str] = field(factory=dict, repr=False)
    modern: bool = False
    capabilities: dict[str, Any] = ANY_CLIENT


def traits_of(client: Client) -> Traits:
    origin = client.origin
    return Traits(
        client.identity, origin.folder, origin.environ, client.modern, client.capabilities
    )


def scope_of(spec: ServerSpec) -> Scope:
    return spec.implied_scope or spec.scope


def effective_scope(spec: ServerSpec, facts: Facts) -> Scope:
    """The scope, with `auto` replaced by what the facts make of it."""
    scope = scope_of(spec)
    if scope != "auto":
        return scope
    return "client" if facts.asks_questions else "shared"


def splits_by_era(spec: ServerSpec, facts: Facts) -> bool:
    return bool(facts.speaks_modern) and spec.protocol == "auto" and spec.scope != "shared"


def splits(spec: ServerSpec, facts: Facts) -> bool:
    """False if every client's key is `EVERYONE`."""
    if spec.scope == "shared":
        return False
    return (
        effective_scope(spec, facts) != "shared" or facts.asks_roots or splits_by_era(spec, facts)
    )


def needs_roots(spec: ServerSpec, facts: Facts, modern: bool) -> bool:
    """Whether the key of a client of that era depends on the client's roots."""
    asks = spec.scope != "shared" and facts.asks_roots
    return asks and not _gets_modern_process(spec, facts, modern)


def key_for(spec: ServerSpec, facts: Facts, client: Traits, roots: Roots = NO_ROOTS) -> Key:
    scope, key = scope_of(spec), EVERYONE
    if scope == "shared":
        return key
    if scope != "auto":
        named = (name for name in spec.agent_variables if name in client.environ)
        key = Key(client.folder, tuple((name, client.environ[name]) for name in named))
    modern = _gets_modern_process(spec, facts, client.modern)
    if splits_by_era(spec, facts):
        key = evolve(key, era="modern" if modern else "legacy")
    # A modern process is told the capabilities, and asks for the roots, anew in each call.
    private = scope == "client" or (scope == "auto" and facts.asks_questions and not modern)
    if facts.asks_roots and not modern:
        key = evolve(key, roots=roots)
    if (facts.asks_roots or private) and not modern:
        declared = client.capabilities if private else _shareable(client.capabilities)
        key = evolve(key, capabilities=canonical(declared))
    return evolve(key, client=client.identity) if private else key


def after_handshake(spec: ServerSpec, facts: Facts, key: Key, modern: bool) -> Key:
    """A process's key, once its era is known."""
    era: Era = "modern" if modern else "legacy"
    key = evolve(key, era=era if splits_by_era(spec, facts) else None)
    # Only a legacy process is bound to what it was told in the handshake.
    return evolve(key, roots=None, capabilities=None) if modern else key


def after_claim(
    spec: ServerSpec, facts: Facts, key: Key, client: Client | None, roots: Roots | None
) -> Key:
    """A process's key, once it was told a client's `roots`, or has asked it a question."""
    if roots is not None:
        declared = key_for(spec, facts, traits_of(client) if client else Traits()).capabilities
        return evolve(key, roots=roots, capabilities=declared)
    return evolve(key, client=None if client is None or client.closed else client.identity)


def _gets_modern_process(spec: ServerSpec, facts: Facts, modern_client: bool) -> bool:
    by_era = splits_by_era(spec, facts) and (modern_client or facts.speaks_legacy is False)
    return by_era or spec.protocol == "modern"


def _shareable(capabilities: dict[str, Any]) -> dict[str, Any]:
    """One spelling for equal abilities, so that more clients share."""
    kept = {key: capabilities[key] for key in (*ANY_CLIENT, "tasks") if key in capabilities}
    if "roots" in kept:
        kept["roots"] = ANY_CLIENT["roots"]
    if kept.get("elicitation") == {}:
        kept["elicitation"] = {"form": {}}
    return kept
