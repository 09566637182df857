"""Which process sends a connection's requests, and what ends when it has gone. No I/O."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from quasard.host.owners import Ends, Owner
from quasard.listeners.http.guard import names_loopback_port
from quasard.listeners.http.posts import Target
from quasard.listeners.http.requests import Request
from quasard.routing.router import Router

_PROXY_HEADERS = frozenset(
    {"forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"}
)
# Proxies and tunnels that may leave no trace in a request. Linux cuts a name to 15 characters.
_RELAYS = frozenset(
    name[:15]
    for names in (
        ("apache2", "caddy", "envoy", "haproxy", "httpd", "nginx", "traefik"),
        ("cloudflared", "dropbear", "ngrok", "ssh", "sshd", "sshd-session", "tailscaled"),
        ("ncat", "socat", "stunnel", "stunnel4", "systemd-socket-proxyd", "xinetd"),
        ("com.docker.backend", "docker-proxy", "gvproxy", "pasta", "pasta.avx2"),
        ("rootlesskit", "rootlessport", "slirp4netns", "wslrelay"),
    )
    for name in names
)
_MOST_IDENTITIES = 1024  # Routing drops any further ones of a process when they have been idle.


class Dependent(Protocol):
    """Something that may have to end with a process."""

    def outlived(self, caller: Caller) -> None: ...


def identity(name: str | None, target: Target, owner: Owner | None = None) -> str:
    """Modern requests count as one client if this is equal."""
    who = target.agent if owner is None else (owner.pid, owner.started)
    return repr((name, who, target.folder))


class Caller:
    """Owns the record of one client process: its connections, identities and sessions."""

    def __init__(self, owner: Owner) -> None:
        self.owner = owner
        self.connections = 0
        self.watched = self.exited = False
        self.identities: dict[tuple[str | None, str | None], str] = {}
        self.sessions: set[Dependent] = set()
        self.newest: dict[Target, Dependent] = {}  # The session that it opened last at each URL.

    def identity(self, name: str | None, target: Target) -> str:
        found = self.identities.get((name, target.folder))
        if found is None:
            found = identity(name, target, self.owner)
            if len(self.identities) < _MOST_IDENTITIES:
                self.identities[name, target.folder] = found
        return found


class Callers:
    """Owns the table of client processes. One has gone once it has exited and has no connection."""

    def __init__(self, router: Router, watch: Callable[[Caller], None]) -> None:
        """`watch` asks for a call of `exited` when that process has exited."""
        self._router = router
        self._watch = watch
        self._known: dict[tuple[int, int], Caller] = {}

    def connected(self, owner: Owner | None) -> Caller | None:
        # A relay speaks for many agents, and may spread one agent over several of its processes.
        if owner is None or owner.program.lower().removesuffix(".exe")[:15] in _RELAYS:
            return None
        caller = self._known.get((owner.pid, owner.started))
        if caller is None:
            caller = self._known[owner.pid, owner.started] = Caller(owner)
        caller.connections += 1
        return caller

    def disconnected(self, caller: Caller) -> None:
        caller.connections -= 1
        if caller.connections:
            return
        if caller.exited:
            self._gone(caller)
        elif not caller.watched:  # Until now, an exit would have shown as a closed connection.
            caller.watched = True
            self._watch(caller)

    def exited(self, caller: Caller) -> None:
        caller.exited = True
        if not caller.connections:  # Else its last bytes are unread, or a child has the socket.
            self._gone(caller)

    def _gone(self, caller: Caller) -> None:
        del self._known[caller.owner.pid, caller.owner.started]
        for session in list(caller.sessions):
            session.outlived(caller)
        for each in caller.identities.values():
            self._router.forget(each)


class Source:
    """Owns what is known of one connection's other end, and the request that waits to know it."""

    caller: Caller | None = None
    waiting: Callable[[OSError | None], None] | None = None

    def __init__(
        self,
        callers: Callers,
        ends: Ends | None,
        guess: Callable[[Ends], Owner | None],
        search: Callable[[], None],
    ) -> None:
        """`search` asks for a call of `found` or `failed`. It is called once at most."""
        self.ends = ends
        self.settled = ends is None
        self._callers = callers
        self._guess = guess
        self._search = search

    def settle(self, request: Request, resume: Callable[[OSError | None], None]) -> bool:
        """Whether `caller` is settled at once. If not, `resume` is called later."""
        if self.ends is not None and not _was_relayed(request, self.ends.server[1]):
            owner = self._guess(self.ends)
            if owner is None:
                self.waiting = resume
                self._search()
                return False
            self.caller = self._callers.connected(owner)
        self.settled = True
        return True

    def found(self, owner: Owner | None) -> None:
        self.settled, self.caller = True, self._callers.connected(owner)
        self._resume(None)

    def failed(self, error: OSError) -> None:
        self._resume(error)

    def close(self) -> None:
        caller, self.caller, self.waiting = self.caller, None, None
        if caller is not None:
            self._callers.disconnected(caller)

    def _resume(self, error: OSError | None) -> None:
        resume, self.waiting = self.waiting, None
        if resume is not None:
            resume(error)


def _was_relayed(request: Request, port: int) -> bool:
    """A client that dialled some other address than the listener's has come through something."""
    given = request.headers
    direct = names_loopback_port(given.get("host", ""), port)
    return not (direct and _PROXY_HEADERS.isdisjoint(given))
