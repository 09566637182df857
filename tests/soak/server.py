"""Records each call before it runs it.

Usage: server.py RECORD legacy|modern|dual [stubborn] [keeping]
"""

import contextlib
import itertools
import json
import os
import queue
import signal
import sys
import threading
import time

MODERN = "2026-07-28"
record = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
eras = sys.argv[2]
output = threading.Lock()
numbers = itertools.count()
answers = {}
tools = ["echo", "get_value", "set_value"] if "keeping" in sys.argv else ["echo"]
kept = {"value": None}


def send(**message):
    with output, contextlib.suppress(BrokenPipeError):
        sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
        sys.stdout.flush()


def call(params, modern):
    arguments = params["arguments"]
    token = arguments["token"]
    question = {"message": token, "requestedSchema": {"type": "object", "properties": {}}}
    question = {"method": "elicitation/create", "params": question}
    if arguments.get("ask") and modern and "inputResponses" not in params:
        return {"resultType": "input_required", "inputRequests": {"q": question}}
    os.write(record, token.encode() + b"\n")
    found = kept["value"]
    if params["name"] == "set_value":
        kept["value"] = token
    answer = params.get("inputResponses", {}).get("q", {})
    if arguments.get("ask") and not modern:
        answers[identifier := next(numbers)] = mailbox = queue.Queue()
        send(id=identifier, **question)
        answer = mailbox.get()
    if "progressToken" in (meta := params.get("_meta", {})):
        report = {"progressToken": meta["progressToken"], "progress": 1, "message": token}
        send(method="notifications/progress", params=report)
    time.sleep(arguments.get("seconds", 0))
    said = answer.get("content", {}) | {"token": token, "pad": "x" * arguments.get("size", 0)}
    said |= {"found": found, "pid": os.getpid()}
    return {"content": [{"type": "text", "text": json.dumps(said)}]}


def serve(identifier, method, params):
    enveloped = "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {})
    modern = enveloped and eras != "legacy"
    opening = {"capabilities": {"tools": {}}}
    if method == "server/discover" and modern:
        result = opening | {"supportedVersions": [MODERN]}
    elif method == "initialize" and eras != "modern":
        info = {"name": "soak", "version": "1"}
        result = opening | {"protocolVersion": params["protocolVersion"], "serverInfo": info}
    elif method == "tools/list":
        result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in tools]}
    elif method == "tools/call":
        result = call(params, modern)
    else:
        return send(id=identifier, error={"code": -32601, "message": "Method not found"})
    return send(id=identifier, result={"resultType": "complete"} | result if modern else result)


if "stubborn" in sys.argv and os.fork() == 0:  # A child that only SIGKILL ends.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(3600)
    os._exit(0)
for line in sys.stdin:
    message = json.loads(line)
    if "method" not in message:
        answers.pop(message["id"]).put(message.get("result", {}))
    elif "id" in message:
        request = message["id"], message["method"], message.get("params", {})
        threading.Thread(target=serve, args=request, daemon=True).start()
os._exit(0)
