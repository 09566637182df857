"""A remote server of the legacy era, where each session picks its own target."""

import json
import uuid
from http.server import BaseHTTPRequestHandler

TOOLS = [
    {
        "name": "select_target",
        "inputSchema": {"type": "object", "properties": {"name": {"type": "string"}}},
        "annotations": {"readOnlyHint": True},  # As real servers mark such tools.
    },
    {"name": "deploy", "inputSchema": {"type": "object"}},
]
targets = {}


def answer(session, method, params):
    if method == "initialize":
        targets[session] = "nowhere"
        return {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "deployer", "version": "1"},
        }
    if method == "tools/call":
        if params["name"] == "select_target":
            targets[session] = params["arguments"]["name"]
        return {"content": [{"type": "text", "text": f"{params['name']}: {targets[session]}"}]}
    return {"tools/list": {"tools": TOOLS}, "ping": {}}.get(method)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" not in message or "method" not in message:
            return self.reply(202)
        method, session = message["method"], self.headers["Mcp-Session-Id"]
        if method == "initialize":
            session = uuid.uuid4().hex
        elif session not in targets:
            return self.reply(404 if session else 400)
        result = answer(session, method, message.get("params"))
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        outcome = unknown if result is None else {"result": result}
        body = json.dumps({"jsonrpc": "2.0", "id": message["id"], **outcome})
        return self.reply(200, body.encode(), session)

    def do_GET(self):
        self.reply(405 if self.path == "/mcp" else 404)

    def do_DELETE(self):
        targets.pop(self.headers["Mcp-Session-Id"], None)
        self.reply(200)

    def reply(self, status, body=b"", session=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if session:
            self.send_header("Content-Type", "application/json")
            self.send_header("Mcp-Session-Id", session)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
