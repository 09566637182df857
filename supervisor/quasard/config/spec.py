"""What the file means, as frozen values. No I/O, so that routing may import it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, Protocol

from attrs import field, frozen

from quasard.config.environment import NO_VARIABLES, Environment

Scope = Literal["auto", "shared", "project", "client"]
Era = Literal["legacy", "modern"]

MIB = 1024 * 1024


class ConfigError(Exception):
    """The file as a whole cannot be used. The text names the file, the line and the fix."""


class EntryError(Exception):
    """One entry cannot be used. The text names the field and the fix, and holds no secret."""


@frozen
class Command:
    """A program to spawn, with every variable expanded."""

    command: str = field(repr=False)
    args: tuple[str, ...] = field(repr=False)
    env: Mapping[str, str | None] = field(repr=False)  # On top of the user's; None unsets.
    cwd: str = field(repr=False)
    secrets: frozenset[str] = field(default=frozenset(), repr=False)


@frozen
class Remote:
    """A URL to dial, with every variable expanded."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    transport: Literal["http", "sse"] | None = None  # None: find out.
    secrets: frozenset[str] = field(default=frozenset(), repr=False)


class Recipe(Protocol):
    """An entry's command or URL, before an agent's folder and variables are known."""

    def resolve(self, folder: str | None, variables: Mapping[str, str]) -> Command | Remote:
        """Expand it for an agent, or with `None` and `{}` for the workspace. Raises EntryError."""


@frozen
class Known:
    """What is known of a server from its source. `known_servers.toml` explains the fields."""

    reason: str
    stateful: bool
    folder: bool = True
    variables: tuple[str, ...] = ("*",)
    stateful_with: tuple[str, ...] = ()


@frozen(cache_hash=True)
class FromAgent:
    """What a process takes from the agent that it is started for."""

    folder: bool = False  # It runs in the agent's folder, or its entry names that folder.
    splits_by_folder: bool = False
    named: tuple[str, ...] = ()  # The variables that the entry names outside `command`.
    inherited: tuple[str, ...] = ()  # Globs for the other variables that it may read.
    overridden: frozenset[str] = frozenset()  # The variables that the entry sets itself.
    # Whether a sandboxed client, too, may choose the folder and the named variables.
    from_anyone: bool = False


@frozen
class ServerSpec:
    """One valid entry: how to run the server, share it and filter its tools."""

    name: str
    recipe: Recipe = field(eq=False, repr=False)
    # A digest of all that a running process depends on. Equal digests need no restart.
    fingerprint: str
    scope: Scope = "auto"
    known: Known | None = None  # Only under `auto`.
    from_agent: FromAgent = FromAgent()
    # True where only an agent's folder or variables make the entry safe or possible to start.
    needs_agent: bool = False
    # False where no agent could use a process that was started before the agent came.
    starts_ahead: bool = True
    remote: bool = False
    lazy: bool = False
    idle_seconds: float | None = None
    start_seconds: float = 120
    call_seconds: float | None = None
    watch: tuple[str, ...] = ()
    protocol: Literal["auto", "legacy", "modern"] = "auto"
    allow_tools: tuple[str, ...] | None = None
    deny_tools: tuple[str, ...] = ()


@frozen
class Unusable:
    """An entry that is not run."""

    name: str
    state: Literal["disabled", "invalid", "waiting"]
    reason: str


@frozen
class Backoff:
    """The delays between restarts, and how long a run must last to reset them."""

    first_seconds: float = 0.25
    max_seconds: float = 60
    healthy_seconds: float = 10


@frozen
class Limits:
    """The daemon's bounds on memory, connections and waiting."""

    message_bytes: int = 64 * MIB
    queue_bytes: int = 256 * MIB  # Unread by one client or one server, or waiting for one server.
    open_calls: int = 10_000  # For each client.
    clients: int = 4096
    processes: int = 256  # For each server.
    log_bytes: int = 10 * MIB  # For each log, its rotated part included.
    drain_seconds: float = 30
    list_wait_seconds: float = 20
    probe_seconds: float = 15


@frozen
class Http:
    """The settings of the HTTP listener."""

    port: int
    host: str = "127.0.0.1"
    auth: Literal["bearer", "none"] = "bearer"
    token: str | None = field(default=None, repr=False)
    allowed_hosts: tuple[str, ...] = ()  # Beside loopback: the names that a proxy forwards.
    allowed_origins: tuple[str, ...] = ()


@frozen
class Config:
    """The whole file: its entries, settings and warnings."""

    servers: Mapping[str, ServerSpec | Unusable]  # In the file's order.
    backoff: Backoff = Backoff()
    limits: Limits = Limits()
    http: Http | None = None
    warnings: tuple[str, ...] = ()
    # The envFile and ${file:} paths. Saving one of them reloads the config too.
    inputs: frozenset[str] = frozenset()
    environment: Environment = NO_VARIABLES  # What servers inherit, apart from an agent's own.
