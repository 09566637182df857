"""Serves the dual-era SDK server over HTTP: python_server.py FORM PORT. Prints its port."""

import runpy
import socket
import sys
from pathlib import Path
from unittest import mock

import uvicorn
from mcp.server.mcpserver import MCPServer

form, port = sys.argv[1:]
with mock.patch.object(MCPServer, "run"), mock.patch.object(sys, "argv", [""]):
    server = runpy.run_path(Path(__file__).parents[2] / "interop/servers/dual_era.py")["server"]
if form == "sse":
    app = server.sse_app(sse_path="/mcp")
else:
    plain = form == "stateless"
    app = server.streamable_http_app(json_response=plain, stateless_http=plain)

listener = socket.create_server(("127.0.0.1", int(port)))
print("port", listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical", ws="none")).run([listener])
