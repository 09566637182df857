"""A small HTTP server on loopback that speaks any of the three transports, and fails on demand."""

import contextlib
import json
import queue
import select
import socket
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.agent import LEGACY, META, MODERN, PATIENCE

TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    for name in ("echo", "hold")
]


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        is_json = "json" in self.headers.get("content-type", "")
        self.message = json.loads(self.body) if is_json else {}
        self.rpc = self.message.get("method")
        self.params = self.message.get("params", {})
        self.arguments = self.params.get("arguments", {})
        self.answered = False
        self.server.seen.append(Seen(self))
        with contextlib.suppress(OSError):
            self.server.hook(self)
            if not self.answered:
                self.server.answer(self)

    do_GET = do_POST = do_DELETE = do_CONNECT = serve

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        """Keywords are headers, with `_` for `-`."""
        self.answered = True
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
            headers.setdefault("content_type", "application/json")
        self.send_response(status)
        for name, value in (headers | {"content_length": len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def result(self, value):
        if self.server.kind == "modern":
            value = {"resultType": "complete", **value}
            if self.rpc != "tools/call":
                value |= {"ttlMs": 0, "cacheScope": "private"}
        return {"jsonrpc": "2.0", "id": self.message["id"], "result": value}

    def said(self, value):
        return self.result({"content": [{"type": "text", "text": json.dumps(value)}]})

    def refuse(self, status, code, text):
        error = {"code": code, "message": text}
        self.reply(status, {"jsonrpc": "2.0", "id": None, "error": error})

    def stream(self):
        """Begin an event stream, which ends when the handler returns."""
        self.answered = self.close_connection = True
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()

    def event(self, data="", **fields):
        text = data if isinstance(data, str) else json.dumps(data)
        lines = [f"{name}: {value}\n" for name, value in (fields | {"data": text}).items()]
        self.wfile.write("".join(lines).encode() + b"\n")

    def drop(self):
        self.answered = self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def client_left(self):
        return bool(select.select([self.connection], [], [], 0)[0])

    def relay(self, outbox):
        """Stream what is put into `outbox`, until that is None or the client leaves."""
        while not (self.server.stopped.is_set() or self.client_left()):
            with contextlib.suppress(queue.Empty):
                if (message := outbox.get(timeout=0.01)) is None:
                    return
                self.event(message)


class Seen:
    """A request as it was: a handler lives on for the next one on its connection."""

    def __init__(self, request):
        self.verb, self.path, self.headers = request.command, request.path, request.headers
        self.rpc, self.params, self.message = request.rpc, request.params, request.message
        self.body, self.peer = request.body, request.client_address


class Loopback(ThreadingHTTPServer):
    """`hook(request)` sees each request first, and may answer it."""

    request_queue_size = 1024

    def __init__(self, port=0, tls=None):
        super().__init__(("127.0.0.1", port), Request)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        self.origin = f"http{'s' if tls else ''}://127.0.0.1:{self.port}"
        self.seen = []
        self.hook = lambda _: None
        self.stopped = threading.Event()
        self._connections = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_bind(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)  # The base class would look the name up.
        self.server_address = self.socket.getsockname()

    def process_request(self, request, address):
        self._connections.append(request)
        super().process_request(request, address)

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, address)

    def stop_listening(self):
        self.shutdown()
        self.socket.close()

    def stop(self):
        self.stop_listening()
        for connection in self._connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.stopped.set()  # Last, or a held call would still be answered.

    def answer(self, request):
        request.reply(404)

    def got(self, what):
        """The requests with this JSON-RPC method or HTTP verb."""
        return [seen for seen in self.seen if what in (seen.rpc, seen.verb)]


class MockRemote(Loopback):
    """`kind` is "legacy", "modern" or "sse". `echo` returns its arguments; `hold` waits."""

    def __init__(self, kind="legacy", **options):
        self.kind = kind
        self.tools = list(TOOLS)
        self.sessions = {}  # Each with the messages that wait for its stream.
        self.listens = []
        self.offers_stream = True
        self.ran = []  # The arguments of each call that was carried out.
        self.left = []  # Those of each `hold` whose response the client closed.
        self.release = threading.Event()
        super().__init__(**options)
        self.url = self.origin + "/mcp"

    def push(self, message):
        for outbox in [*self.sessions.values(), *self.listens]:
            outbox.put(message and {"jsonrpc": "2.0", **message})

    def answer(self, request):
        getattr(self, f"_{self.kind}")(request)

    def _legacy(self, request):
        session = request.headers["mcp-session-id"]
        if request.rpc == "initialize":
            self.sessions[session := uuid.uuid4().hex] = queue.Queue()
            request.reply(200, self._outcome(request), mcp_session_id=session)
        elif session is None:
            request.refuse(400, -32600, "Missing session ID")
        elif (outbox := self.sessions.get(session)) is None:
            request.refuse(404, -32001, "Session not found")
        elif request.command == "DELETE":
            self.sessions.pop(session).put(None)
            request.reply(200)
        elif request.command == "GET" and self.offers_stream:
            request.stream()
            request.relay(outbox)
        else:
            self._post(request)

    def _modern(self, request):
        if request.rpc == "initialize":
            request.refuse(400, -32022, "Unsupported protocol version")
        elif request.rpc == "subscriptions/listen":
            request.stream()
            self.listens.append(outbox := queue.Queue())
            granted = request.params | {"_meta": {META + "subscriptionId": request.message["id"]}}
            method = "notifications/subscriptions/acknowledged"
            request.event({"jsonrpc": "2.0", "method": method, "params": granted})
            request.relay(outbox)
            self.listens.remove(outbox)
        else:
            self._post(request)

    def _post(self, request):
        if request.command != "POST":
            request.reply(405)
        elif request.rpc is None or "id" not in request.message:
            request.reply(202)
        elif request.params.get("name") == "hold":
            request.stream()
            request.event(self._outcome(request))
        else:
            request.reply(200, self._outcome(request))

    def _sse(self, request):
        if request.command == "GET":
            request.stream()
            self.sessions[session := uuid.uuid4().hex] = outbox = queue.Queue()
            request.event(f"/messages?session={session}", event="endpoint")
            request.relay(outbox)
        elif not request.path.startswith("/messages"):
            request.reply(405)
        elif (outbox := self.sessions.get(request.path.partition("=")[2])) is None:
            request.reply(404)
        else:
            request.reply(202, connection="close")  # This thread may be held now.
            if request.rpc and "id" in request.message:
                outbox.put(self._outcome(request))

    def _outcome(self, request):
        offers = {"tools": {"listChanged": True}, "logging": {}}
        match request.rpc:
            case "initialize":
                info = {"name": "mock", "version": "1"}
                value = {"protocolVersion": LEGACY, "capabilities": offers, "serverInfo": info}
            case "server/discover":
                value = {"supportedVersions": [MODERN], "capabilities": offers}
            case "tools/list":
                value = {"tools": self.tools}
            case "tools/call":
                self.ran.append(request.arguments)
                if request.params["name"] == "hold":
                    self._hold(request)
                return request.said(request.arguments)
            case _:
                value = {}
        return request.result(value)

    def _hold(self, request):
        for _ in range(PATIENCE * 100):
            if self.release.wait(0.01) or self.stopped.is_set():
                return
            if self.kind != "sse" and request.client_left():
                self.left.append(request.arguments)
                return
