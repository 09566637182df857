"""The client that the suite tests: a real daemon, the real `login`, and an agent behind them.

The suite starts this with a mock server's URL. Here is only what a person and an agent would do:
log in when Quasar says so, and use what the server offers.
"""

import json
import os
import shlex
import signal
import sys
import tempfile
from pathlib import Path

from tests.support.agent import ABLE, LEGACY, MODERN, Refused
from tests.support.harness import ROOT, Workspace

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
REVISION = MODERN if os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"] >= MODERN else LEGACY
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
BROWSER = shlex.join([sys.executable, str(ROOT / "tests/upstream/remote/browser.py"), "%s"])
DOCUMENT = "https://conformance-test.local/client-metadata.json"  # A name; nobody fetches it.
MOST_LOGINS = 3


def log_in(workspace):
    options = []
    if "client_id" in CONTEXT:
        kind = "--client-credentials" if "client-credentials" in SCENARIO else "--client-secret"
        options = ["--client-id", CONTEXT["client_id"], kind]
    elif SCENARIO == "auth/basic-cimd":
        options = ["--client-id", DOCUMENT]
    secret = CONTEXT.get("client_secret", "")
    done = workspace.ctl("login", "it", *options, env={"BROWSER": BROWSER}, input=secret)
    print(done.stdout, done.stderr)
    if "Logged in" not in done.stdout:
        sys.exit("the login failed")


def answer(question):
    """Accept a form as a person would who changes nothing in it."""
    fields = question["params"].get("requestedSchema", {}).get("properties", {})
    content = {name: field["default"] for name, field in fields.items() if "default" in field}
    return {"action": "accept", "content": content}


def call(agent, params, meanwhile=lambda: None):
    agent.begin("tools/call", params)
    while True:
        message = agent.wait(lambda m: "id" in m)
        if "error" in message:
            raise Refused(message["error"])
        if "method" in message:
            agent.send(id=message["id"], result=answer(message))
            continue
        result = message["result"]
        if result.get("resultType") != "input_required":
            return
        meanwhile()
        again = {"inputResponses": {k: answer(q) for k, q in result["inputRequests"].items()}}
        again |= {name: result[name] for name in result.keys() & {"requestState"}}
        agent.begin("tools/call", params | again)


def use(workspace):
    agent = workspace.agent("it", revision=REVISION, capabilities=ABLE, roots=[], opened=False)
    agent.checked = False  # The mock servers' own results are not all valid.
    offers = agent.open().opening["capabilities"]
    tools = agent.request("tools/list")["tools"] if "tools" in offers else []
    calls = CONTEXT.get("toolCalls") or [
        {"name": tool["name"], "arguments": example(tool.get("inputSchema", {}))} for tool in tools
    ]
    for params in calls if SCENARIO != "json-schema-ref-no-deref" else ():  # It only lists.
        call(agent, params, lambda: call(agent, {"name": "test_mrtr_unrelated", "arguments": {}}))
    if SCENARIO == "http-standard-headers":  # Other mocks declare these and do not serve them.
        for resource in agent.request("resources/list")["resources"]:
            agent.request("resources/read", {"uri": resource["uri"]})
        for prompt in agent.request("prompts/list")["prompts"]:
            agent.request("prompts/get", {"name": prompt["name"]})


def example(schema):
    values = {"number": 2, "integer": 2, "string": "text", "boolean": True}
    kinds = {name: field.get("type") for name, field in schema.get("properties", {}).items()}
    return {name: values[kind] for name, kind in kinds.items() if kind in values}


def main(url):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the daemon is stopped.
    with tempfile.TemporaryDirectory() as home:
        os.environ["HOME"] = home
        with Workspace(Path(home) / "project") as workspace:
            workspace.up({"it": {"url": url}})
            try:
                for _ in range(MOST_LOGINS):
                    trouble = workspace.row("it")["detail"]
                    if "quasarctl login" not in trouble:
                        try:
                            return use(workspace)
                        except Refused as refusal:
                            if "quasarctl login" not in str(refusal):
                                raise
                    log_in(workspace)
                use(workspace)
            finally:
                print(workspace.log(), workspace.log("it"))
    return None


if __name__ == "__main__":
    main(sys.argv[-1])
