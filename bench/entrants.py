"""The entrants that are not peers: a direct pipe, and Quasar's three interfaces."""

from __future__ import annotations

import socket
import time
from pathlib import Path
from typing import Any, ClassVar

import psutil

from bench import install, load, server, usage
from bench.client import Client
from bench.links import Lines, Link, StreamableHttp
from bench.sandbox import Command, Sandbox, Servers, command_of, entry, free_port

SERVER = "bench"


class Entrant:
    """One measured route from client to server. It owns a sandbox and the gateway running there.

    The constructor writes its files, and `launch` starts it.
    """

    name: ClassVar[str]
    prefix: ClassVar[str] = ""

    def __init__(self, servers: Servers | None = None) -> None:
        self.sandbox = Sandbox()
        self.servers = {SERVER: entry()} if servers is None else servers
        self.config = self.sandbox.project / "mcp.json"
        self.port = free_port()
        self.pid = 0
        self.piped: list[int] = []  # The processes that clients started.
        self.sandbox.write(self.config, self.document(self.servers))
        self.prepare()

    def document(self, servers: Servers) -> dict[str, Any]:
        return {"mcpServers": servers}

    def prepare(self) -> None:
        """Whatever else must be in place before the launch."""

    def command(self) -> Command:
        raise NotImplementedError

    def dial(self) -> Link:
        raise NotImplementedError

    def launch(self) -> None:
        self.pid = self.sandbox.spawn(self.command())

    def connect(self) -> Client:
        return Client(self.dial(), self.prefix)

    def wait_ready(self) -> None:
        load.retry(lambda: load.time_new_client(self.connect, Client.echo))

    def client(self) -> Client:
        """A client that has done its handshake, and is closed with the entrant."""
        client = self.connect()
        self.sandbox.callback(client.close)
        return client.handshake()

    def own_processes(self) -> list[psutil.Process]:
        """The gateway and its helpers, without the servers."""
        family = usage.tree(self.pid) if self.pid else []
        return family[:1] + [p for p in family[1:] if server.__file__ not in " ".join(p.cmdline())]

    def wait_idle(self) -> None:
        """Waits until it is idle. mcp-hub works for tens of milliseconds after a client leaves."""
        gateway = usage.tree(self.pid)[:1] if self.pid else []
        while gateway:
            before = usage.cpu_seconds(gateway)
            time.sleep(0.005)
            if usage.cpu_seconds(gateway) - before < 0.001 and gateway[0].status() != "running":
                return

    def bridges(self) -> list[psutil.Process]:
        return []

    def pipe(self, command: Command) -> Link:
        link, pid = self.sandbox.pipe(command)
        self.piped.append(pid)
        return link

    def close(self) -> None:
        self.sandbox.close()


class Direct(Entrant):
    """No supervisor: each client starts a server of its own."""

    name = "direct pipe"

    def launch(self) -> None:
        pass

    def dial(self) -> Link:
        return self.pipe(command_of(self.servers[SERVER]))


class Socket(Entrant):
    """Quasar's agent socket, with the merged view, since that one has to rewrite names."""

    name = "Quasar socket"
    prefix = f"{SERVER}__"
    programs: ClassVar[Path] = install.QUASAR_BIN

    def prepare(self) -> None:
        self._address = self.sandbox.run(self.ctl("socket")).strip()

    def ctl(self, *words: str) -> Command:
        return [self.programs / "quasarctl", "--config", self.config, *words]

    def command(self) -> Command:
        return [self.programs / "quasard", "--config", self.config]

    def dial(self) -> Link:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self._address)
            kept = socket.socket(fileno=connection.detach())
        return Lines(kept.fileno(), kept.fileno(), kept.close)

    def wait_listening(self) -> None:
        load.retry(lambda: Socket.dial(self).close())


class Bridge(Socket):
    """Quasar through `quasarctl connect`."""

    name = "Quasar bridge"

    def dial(self) -> Link:
        return self.pipe(self.ctl("connect"))

    def wait_ready(self) -> None:
        self.wait_listening()  # Or the bridge would start a daemon of its own.
        super().wait_ready()

    def bridges(self) -> list[psutil.Process]:
        return [process for pid in self.piped for process in usage.tree(pid)]


class Http(Socket):
    """Quasar's HTTP listener, with its default bearer token. The peers check none."""

    name = "Quasar HTTP"
    token = "the-benchmark-s-own-token"
    headers: ClassVar = {"Authorization": f"Bearer {token}"}

    def document(self, servers: Servers) -> dict[str, Any]:
        return {"mcpServers": servers, "quasar": {"http": {"port": self.port, "token": self.token}}}

    def dial(self) -> Link:
        return StreamableHttp(self.port, "/mcp", self.headers)


QUASAR = (Socket, Bridge, Http)
