"""A scriptable MCP server on stdio, in either era, that shares no code with the daemon."""

import argparse
import itertools
import json
import os
import queue
import sys
import threading
import time

META = "io.modelcontextprotocol/"
MODERN = "2026-07-28"

parser = argparse.ArgumentParser()
parser.add_argument("--era", choices=["legacy", "modern", "dual"], default="legacy")
parser.add_argument("--name", default="mock")
parser.add_argument("--version", default="1")
parser.add_argument("--record", help="append each message received here, with the pid")
parser.add_argument("--extra-tools", type=int, default=0)
parser.add_argument("--tool", action="append", default=[], help="one more name for echo")
parser.add_argument("--page", type=int, default=1000, help="entries in one page of a list")
parser.add_argument("--wait-for", help="read nothing until this file exists")
parser.add_argument("--fail-until", help="exit with status 3 until this file exists")
parser.add_argument("--on-probe", choices=["error", "exit", "silence"], default="error")
parser.add_argument("--exit-on", action="append", default=[], help="a method that kills it")
parser.add_argument("--roots-at-start", action="store_true")
parser.add_argument("--quiet-resources", action="store_true", help="declare no listChanged")
parser.add_argument("--stateful", action="store_true", help="list a tool that may write")
parser.add_argument("--tool-for-client", action="store_true", help="list for_NAME, by clientInfo")
parser.add_argument("--lock", help="exit at once if another copy holds this file")
options = parser.parse_args()

output = threading.Lock()
numbers = itertools.count()
answers, gates, tasks, listens, late_logs = {}, {}, {}, {}, {}
subscribed = set()
state = {"era": None, "capabilities": None, "roots": None, "level": None, "value": None}
extra_tools = [f"tool_{number}" for number in range(options.extra_tools)] + options.tool
extra_tools += ["set_value"] if options.stateful else []
resources = [f"mock://{options.name}/doc", "mock://common/doc"]


class Refusal(Exception):
    pass


def write(data):
    with output:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def question(method, params):
    identifier = next(numbers)
    answers[identifier] = queue.Queue()
    send(id=identifier, method=method, params=params)
    return answers[identifier].get()


def announce(method, wanted, params=None):
    if state["era"] != "modern":
        send(method=method, params=params or {})
    for identifier, asked in list(listens.items()):
        if wanted(asked):
            meta = {"_meta": {META + "subscriptionId": identifier}}
            send(method=method, params=(params or {}) | meta)


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def gate(key):
    return gates.setdefault(key, threading.Event())


def progress(request, step, message):
    token = request["params"].get("_meta", {}).get("progressToken")
    if token is not None:
        params = {"progressToken": token, "progress": step, "message": message}
        send(method="notifications/progress", params=params)


class Tools:
    """Each method is a tool. Most answer with JSON text."""

    def echo(self, request, **arguments):
        return text(arguments)

    def whoami(self, request, env=""):
        meta = request["params"].get("_meta", {})
        about = {"pid": os.getpid(), "name": options.name, "cwd": os.getcwd(), "meta": meta}
        return text(state | about | {"env": os.environ.get(env), "subscribed": sorted(subscribed)})

    def hold(self, request, key):
        """Report progress, then wait for `release`."""
        progress(request, 0, "holding")
        gate(key).wait()
        return text(os.getpid())

    def block(self, request, until):
        """Report progress, then read nothing until the file exists."""
        progress(request, 0, "blocking")
        while not os.path.exists(until):
            time.sleep(0.01)
        return text(os.getpid())

    def job(self, request):
        import subprocess

        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return text(subprocess.Popen(["sleep", "600"], start_new_session=True, **quiet).pid)

    def late_log(self, request, data, after):
        """Answer now, and log when the gate `after` is released."""
        late_logs[after] = data
        return text(data)

    def release(self, request, key):
        if key in late_logs:
            self.log(request, late_logs.pop(key))
        gate(key).set()
        return text(key)

    def steps(self, request, count, tag=""):
        for step in range(count):
            progress(request, step, tag)
        return text(tag)

    def late_progress(self, request):
        send(id=request["id"], result=text("done"))
        progress(request, 1, "late")

    def ask(self, request, method, params=None, times=1, after=None, then_release=None):
        """Put a question to the client, and return its answers."""
        if after:
            self.hold(request, after)
        if state["era"] == "modern":
            so_far = json.loads(request["params"].get("requestState", "[]"))
            if "inputResponses" in request["params"]:
                so_far.append({"result": request["params"]["inputResponses"]["q"]})
            if len(so_far) == times:
                return text(so_far)
            requests = {"q": {"method": method, "params": params or {}}}
            fields = {"inputRequests": requests, "requestState": json.dumps(so_far)}
            return {"resultType": "input_required", **fields}
        if then_release:  # After the question is on the wire.
            identifier = next(numbers)
            answers[identifier] = queue.Queue()
            send(id=identifier, method=method, params=params or {})
            gate(then_release).set()
            return text([answers[identifier].get()])
        return text([question(method, params or {}) for _ in range(times)])

    def log(self, request, data, level="info"):
        send(method="notifications/message", params={"level": level, "data": data})
        return text("logged")

    def big(self, request, size):
        return {"content": [{"type": "text", "text": "x" * size}]}

    def raw(self, request, template):
        """Write these bytes, given as Latin-1, with ID replaced by the request's id."""
        write(template.replace("ID", json.dumps(request["id"])).encode("latin-1"))

    def result(self, request, **fields):
        return fields

    def error(self, request, **fields):
        raise Refusal(fields)

    def stderr(self, request, data, times=1):
        for _ in range(times):
            print(data, file=sys.stderr, flush=True)
        return text("written")

    def exit(self, request, status=1):
        os._exit(status)

    def touch(self, request, uri, part=""):
        if uri in subscribed or state["era"] == "modern":
            params = {"uri": uri + part}
            method = "notifications/resources/updated"
            announce(method, lambda asked: uri in asked.get("resourceSubscriptions", ()), params)
        return text(uri in subscribed)

    def grow(self, request, name):
        extra_tools.append(name)
        announce("notifications/tools/list_changed", lambda asked: asked.get("toolsListChanged"))
        return text(name)

    def new_resource(self, request, uri):
        resources.append(uri)
        return text(uri)

    def task(self, request, name):
        stamp = "2026-01-01T00:00:00Z"
        task = {"taskId": name, "status": "working", "createdAt": stamp, "lastUpdatedAt": stamp}
        if state["era"] == "modern":
            tasks[name] = task | {"ttlMs": None}
            return {"resultType": "task", **tasks[name]}
        tasks[name] = task | {"ttl": None}
        return {"task": tasks[name]}

    def finish_task(self, request, name):
        tasks[name]["status"] = "completed"
        method = "notifications/tasks" if state["era"] == "modern" else "notifications/tasks/status"
        announce(method, lambda asked: name in asked.get("taskIds", ()), tasks[name])
        return text(name)


TOOLS = [name for name in vars(Tools) if not name.startswith("_")]
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {},
    "resources": {"subscribe": True, "listChanged": not options.quiet_resources},
    "completions": {},
    "logging": {},
}
INFO = {"name": options.name, "version": options.version}
CACHE = {"ttlMs": 0, "cacheScope": "private"}


def paged(member, entries, params):
    start = int(params.get("cursor", 0))
    end = start + options.page
    result = {member: entries[start:end]} | ({"nextCursor": str(end)} if end < len(entries) else {})
    return result | CACHE if state["era"] == "modern" else result


def respond(request):
    method, params = request["method"], request.setdefault("params", {})
    cache = CACHE if state["era"] == "modern" else {}
    match method:
        case "server/discover" if state["era"] == "modern":
            opening = {"capabilities": CAPABILITIES, "instructions": f"Use {options.name}."}
            return {"supportedVersions": [MODERN], **opening, **cache}
        case "initialize" if state["era"] == "legacy":
            if state["capabilities"] is not None:
                os._exit(9)  # As some real servers do.
            state["capabilities"] = params["capabilities"]
            state["client"], state["revision"] = params.get("clientInfo"), params["protocolVersion"]
            if options.tool_for_client:
                extra_tools.append("for_" + state["client"]["name"])
            declared = CAPABILITIES | {"tasks": {"requests": {"tools": {"call": {}}}}}
            opening = {"capabilities": declared, "instructions": f"Use {options.name}."}
            return {"protocolVersion": params["protocolVersion"], "serverInfo": INFO, **opening}
        case "initialize":
            data = {"supported": [MODERN], "requested": params["protocolVersion"]}
            raise Refusal({"code": -32022, "message": "Unsupported", "data": data})
        case "ping" if state["era"] == "legacy":
            return {}
        case "tools/list":
            schema = {"type": "object"}
            # Most tests are about multiplexing, so the tools claim to read, and it is shared.
            fields = {"inputSchema": schema, "annotations": {"readOnlyHint": True}}
            entries = [{"name": name, **fields} for name in TOOLS + extra_tools]
            return paged("tools", entries, params)
        case "tools/call" if params["name"] == "set_value":
            state["value"] = params["arguments"]["value"]
            return text(state["value"])
        case "tools/call" if params["name"] in TOOLS + extra_tools:
            tool = getattr(Tools(), params["name"] if params["name"] in TOOLS else "echo")
            return tool(request, **params.get("arguments", {}))
        case "tools/call":
            raise Refusal({"code": -32602, "message": "Unknown tool"})
        case "prompts/list":
            return paged("prompts", [{"name": "greet"}], params)
        case "prompts/get":
            content = {"type": "text", "text": f"{params['name']} from {options.name}"}
            return {"messages": [{"role": "user", "content": content}]}
        case "resources/list":
            return paged("resources", [{"uri": uri, "name": "doc"} for uri in resources], params)
        case "resources/templates/list":
            template = {"uriTemplate": f"mock://{options.name}/item/{{id}}", "name": "item"}
            return paged("resourceTemplates", [template], params)
        case "resources/read" if "missing" in params["uri"]:
            raise Refusal({"code": -32602 if cache else -32002, "message": "Resource not found"})
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": options.name}], **cache}
        case "resources/subscribe":
            subscribed.add(params["uri"])
            return {}
        case "resources/unsubscribe":
            subscribed.discard(params["uri"])
            return {}
        case "subscriptions/listen":
            listens[request["id"]] = params["notifications"]
            subscribed.update(params["notifications"].get("resourceSubscriptions", ()))
            meta = {META + "subscriptionId": request["id"]}
            granted = {"notifications": params["notifications"], "_meta": meta}
            return send(method="notifications/subscriptions/acknowledged", params=granted)
        case "completion/complete":
            ref = params["ref"]
            return {"completion": {"values": [options.name, ref.get("name") or ref["uri"]]}}
        case "logging/setLevel":
            state["level"] = params["level"]
            return {}
        case "tasks/get":
            return tasks[params["taskId"]]
        case "tasks/cancel":
            tasks[params["taskId"]]["status"] = "cancelled"
            return tasks[params["taskId"]]
        case "tasks/result":
            related = {META + "related-task": {"taskId": params["taskId"]}}
            return text(options.name) | {"_meta": related}
        case "mock/custom":
            return {"custom": params}
    raise Refusal({"code": -32601, "message": "Method not found"})


def serve(request):
    try:
        result = respond(request)
    except Refusal as refusal:
        send(id=request["id"], error=refusal.args[0])
        return
    if result is not None:
        if state["era"] == "modern":
            result = {"resultType": "complete", **result, "_meta": {META + "serverInfo": INFO}}
        send(id=request["id"], result=result)


def choose_era(message):
    enveloped = META + "protocolVersion" in message.get("params", {}).get("_meta", {})
    if options.era == "modern" or (enveloped and options.era == "dual"):
        state["era"] = "modern"
    elif message["method"] == "initialize":
        state["era"] = "legacy"


def take(message):
    method = message.get("method")
    if method in options.exit_on or (method, options.on_probe) == ("server/discover", "exit"):
        os._exit(1)
    if method is None:
        identifier = message.pop("id")
        del message["jsonrpc"]
        if identifier == "at-start":
            state["roots"] = [root["uri"] for root in message["result"]["roots"]]
        else:
            answers[identifier].put(message)
    elif method == "notifications/initialized":
        if options.roots_at_start and "roots" in state["capabilities"]:
            send(id="at-start", method="roots/list")
    elif method == "notifications/roots/list_changed":
        send(id="at-start", method="roots/list")
    elif method == "notifications/cancelled":
        ended = listens.pop(message["params"]["requestId"], {})
        kept = {uri for asked in listens.values() for uri in asked.get("resourceSubscriptions", ())}
        subscribed.difference_update(set(ended.get("resourceSubscriptions", ())) - kept)
    elif "id" in message and (method, options.on_probe) != ("server/discover", "silence"):
        if state["era"] is None:
            choose_era(message)
        if message.get("params", {}).get("name") in ("hold", "ask"):
            threading.Thread(target=serve, args=(message,), daemon=True).start()
        else:
            serve(message)


def main():
    if options.lock:
        import fcntl

        fcntl.flock(os.open(options.lock, os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
    if options.fail_until and not os.path.exists(options.fail_until):
        print("Error: not yet", file=sys.stderr)
        sys.exit(3)
    while options.wait_for and not os.path.exists(options.wait_for):
        time.sleep(0.01)
    for line in sys.stdin.buffer:
        if options.record:
            with open(options.record, "ab", buffering=0) as record:
                record.write(b"%d %s" % (os.getpid(), line))
        take(json.loads(line))
    os._exit(0)


main()
