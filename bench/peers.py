"""The other gateways, each at its fastest settings. Run them only in the namespace.

mcp-hub and supergateway listen on every interface, and others look for updates.
"""

from __future__ import annotations

import shlex
import time

from bench import install
from bench.entrants import SERVER, Entrant
from bench.links import Link, OldSse, StreamableHttp
from bench.sandbox import Command, command_of


class McpHub(Entrant):
    """mcp-hub, over HTTP+SSE."""

    name = "mcp-hub"
    prefix = f"{SERVER}__"

    def prepare(self) -> None:
        # With a fresh marketplace list, it does not try to fetch one at its start.
        cache = {
            "registry": {"servers": [{"id": "none"}]},
            "lastFetchedAt": int(time.time() * 1000),
            "serverDocumentation": {},
        }
        self.sandbox.write(self.sandbox.home / ".local/share/mcp-hub/cache/registry.json", cache)
        self.sandbox.env["NODE_ENV"] = "production"

    def command(self) -> Command:
        program = install.node_program("mcp-hub")
        return [program, "--port", str(self.port), "--config", self.config, "--watch"]

    def dial(self) -> Link:
        return OldSse(self.port, "/mcp")


class Supergateway(Entrant):
    """supergateway in stateful mode, since otherwise it starts a process for each call."""

    name = "supergateway"

    def prepare(self) -> None:
        self.sandbox.env["NODE_ENV"] = "production"

    def command(self) -> Command:
        return [
            install.node_program("supergateway"),
            *("--stdio", shlex.join(command_of(self.servers[SERVER]))),
            *("--outputTransport", "streamableHttp", "--stateful"),
            *("--port", str(self.port), "--logLevel", "none"),
        ]

    def dial(self) -> Link:
        return StreamableHttp(self.port, "/mcp")


class McpProxy(Entrant):
    """mcp-proxy, with the server as a named one."""

    name = "mcp-proxy"

    def command(self) -> Command:
        return [
            install.python_program("mcp-proxy", "mcp-proxy"),
            *("--host", "127.0.0.1", "--port", str(self.port), "--log-level", "ERROR"),
            *("--named-server-config", self.config),
        ]

    def dial(self) -> Link:
        return StreamableHttp(self.port, f"/servers/{SERVER}/mcp")


class FastMcp(Entrant):
    """fastmcp with one server in its file. With two, it starts a process for each call."""

    name = "fastmcp"

    def prepare(self) -> None:
        self.sandbox.env |= {
            "FASTMCP_CHECK_FOR_UPDATES": "off",
            "FASTMCP_TELEMETRY_MODE": "off",
            "FASTMCP_JSON_RESPONSE": "true",
        }

    def command(self) -> Command:
        return [
            *(install.python_program("fastmcp", "fastmcp"), "run", self.config, "-t", "http"),
            *("--host", "127.0.0.1", "--port", str(self.port), "--no-banner", "-l", "ERROR"),
        ]

    def dial(self) -> Link:
        return StreamableHttp(self.port, "/mcp")


PEERS = (McpHub, Supergateway, McpProxy, FastMcp)
HUB = (McpHub.name,)
STREAMABLE = (Supergateway.name, McpProxy.name, FastMcp.name)
ANY_PEER = (*HUB, *STREAMABLE)
SUPERVISORD = "supervisord"
