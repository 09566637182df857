"""From a client to its sharing key, as pure functions. Every scope is a case of `key_for`."""

from functools import lru_cache
from typing import Any

from attrs import evolve

from quasard.config.environment import Environment, Variables, any_of, lasting
from quasard.config.spec import FromAgent, Scope, ServerSpec
from quasard.routing.client import Client, Origin
from quasard.routing.processes.facts import Facts
from quasard.routing.processes.slot import ANY_CLIENT, Key, Launch
from quasard.routing.roots import NO_ROOTS, Roots
from quasard.wire.codec import canonical

EVERYONE = Key()


def effective_scope(spec: ServerSpec, facts: Facts) -> Scope:
    """The scope, with `auto` replaced by what is known of the server. In doubt it is private."""
    if spec.scope != "auto":
        return spec.scope
    stateless = not spec.known.stateful if spec.known else facts.only_reads
    return "shared" if stateless and not facts.asks_questions else "client"


def is_undecided(spec: ServerSpec, facts: Facts) -> bool:
    """Whether the server is private only because no list of its tools has been seen yet."""
    unlisted = spec.known is None and facts.only_reads is None
    return spec.scope == "auto" and unlisted and not facts.asks_questions


def splits_by_roots(spec: ServerSpec, facts: Facts) -> bool:
    """A modern process asks for roots anew in each call, and so can serve any."""
    return spec.scope != "shared" and facts.asks_roots and spec.protocol != "modern"


def key_for(spec: ServerSpec, facts: Facts, base: Environment, client: Client) -> Key:
    """Roots that are not known count as none."""
    if spec.scope == "shared":
        return EVERYONE
    shared = shared_key(spec, facts, base, client)
    switches = spec.known.stateful_with if spec.known else ()
    switched_on = switches and any(name in switches for name, _ in shared.variables)
    if effective_scope(spec, facts) == "client" or switched_on:
        return private_key(spec, facts, base, client)
    return shared


def shared_key(spec: ServerSpec, facts: Facts, base: Environment, client: Client) -> Key:
    key = _place(spec.from_agent, base, client.origin, False)
    if splits_by_roots(spec, facts):
        return with_roots(key, client, client.roots or NO_ROOTS)
    return key


def private_key(spec: ServerSpec, facts: Facts, base: Environment, client: Client) -> Key:
    key = _place(spec.from_agent, base, client.origin, True)
    launch = evolve(key.launch, client_info=client.client_info, revision=client.revision)
    declared = canonical(client.capabilities)
    # Roots that it asks for as it starts may shape its catalog, which is stored under this key.
    roots = (client.roots or NO_ROOTS) if facts.asks_roots_at_start else None
    return Key(key.folder, key.inode, key.variables, roots, declared, client.identity, launch)


def with_roots(key: Key, client: Client | None, roots: Roots) -> Key:
    """A legacy process is bound to the roots that it was told, and to what it was declared."""
    declared = _shareable(client.capabilities) if client else ANY_CLIENT
    return evolve(key, roots=roots, capabilities=canonical(declared))


def _place(takes: FromAgent, base: Environment, origin: Origin, private: bool) -> Key:
    if not (origin.trusted or takes.from_anyone):
        return EVERYONE
    differing, given = _variables(takes, base, origin.environment, origin.trusted, private)
    folder, inode = (origin.folder, origin.inode) if takes.folder else (None, None)
    launch = Launch(folder, inode, given, origin.trusted)
    if takes.splits_by_folder or (takes.folder and private):
        return Key(origin.folder, origin.inode, differing, launch=launch)
    return Key(variables=differing, launch=launch)


@lru_cache(4096)
def _variables(
    takes: FromAgent, base: Environment, agent: Environment, trusted: bool, private: bool
) -> tuple[Variables, Variables]:
    """Those of an agent's variables that tell processes apart, and those that its process gets."""
    named = {name: value for name, value in agent.variables if name in takes.named}
    read = any_of(takes.inherited if trusted else ())
    counted = named | {
        name: value
        for name, value in lasting(agent.variables)
        if read.fullmatch(name) and name not in takes.overridden
    }
    differing = tuple(sorted(counted.items() - set(base.variables)))
    if trusted and private and takes.inherited:
        return differing, agent.variables
    # The command is looked up on the PATH of the agent that comes first, even if others' differ.
    path = {name: value for name, value in agent.variables if name == "PATH" and trusted}
    return differing, tuple(sorted((path | counted).items()))


def _shareable(capabilities: dict[str, Any]) -> dict[str, Any]:
    """One spelling for equal abilities, so that more clients share."""
    kept = {key: capabilities[key] for key in (*ANY_CLIENT, "tasks") if key in capabilities}
    if "roots" in kept:
        kept["roots"] = ANY_CLIENT["roots"]
    if kept.get("elicitation") == {}:
        kept["elicitation"] = {"form": {}}
    return kept
