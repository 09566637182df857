"""Plays one script for several agents, and prints as JSON all that each of them saw.

    python -m tests.interop.differential SCRIPT GROUP private|quasar ENTRY

The two ways differ only in the command that an agent runs: the entry's, or `quasarctl connect`.
Some of the servers phone home, so this runs only where loopback is the whole network.
"""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.interop.differential_scripts import SCRIPTS
from tests.support.agent import LEGACY, META, MODERN, PATIENCE, Agent, Refused
from tests.support.harness import QUASARCTL, Workspace

CLIENT_INFO = {"name": "test", "version": "1"}
# With these, equal commits have equal hashes.
DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "1700000000 +0000")


@dataclass(frozen=True)
class Person:
    """`folder` and `root` are under home. `profile` gives the values of the variables."""

    name: str
    folder: str = "one"
    profile: str = "work"
    root: str | None = None
    dual_era: bool = False


GROUPS = {
    "two-alike": [Person("ann", root="docs"), Person("bob", root="docs")],
    "three-mixed": [
        Person("ann", root="docs"),
        Person("bob", root="docs", dual_era=True),
        Person("cyd", folder="two", profile="hobby", root="site", dual_era=True),
    ],
    # In these, one difference at a time must be enough to keep an agent apart from the first.
    "two-roots": [
        Person("ann", root="docs", dual_era=True),
        Person("bob", root="site", dual_era=True),
    ],
    "three-apart": [Person("ann"), Person("bob", folder="two"), Person("cyd", profile="hobby")],
}


def variables(home, profile):
    return {
        "GIT_AUTHOR_EMAIL": f"{profile}@example.org",
        "MEMORY_FILE_PATH": str(home / f"{profile}.jsonl"),
    }


class Client(Agent):
    """Behaves as real ones do: falls back to `initialize`, and gives its roots at any time."""

    def _pump(self, read):
        with contextlib.suppress(OSError, ValueError), read:
            for line in read:
                if (message := json.loads(line)).get("method") == "roots/list" and self.roots:
                    self.send(id=message["id"], result=self.listed_roots())
                else:
                    self._lines.put(line)
        self._lines.put(b"")

    def open(self):
        if self.revision == MODERN:
            with contextlib.suppress(Refused):
                return super().open()
            self.revision = LEGACY
        return super().open(name=CLIENT_INFO["name"])

    def request(self, method, params=None):
        meta = {META + "clientInfo": CLIENT_INFO} if self.revision == MODERN else {}
        result = super().request(method, params, **meta)
        while result.get("resultType") == "input_required":
            asked = result.get("inputRequests", {})
            assert all(question["method"] == "roots/list" for question in asked.values()), asked
            again = {"inputResponses": dict.fromkeys(asked, self.listed_roots())}
            again |= {key: result[key] for key in result.keys() & {"requestState"}}
            result = super().request(method, (params or {}) | again, **meta)
        return result


class Player:
    """One agent, as a script sees it."""

    def __init__(self, person, home, command, private):
        self.name = person.name
        self.folder = home / person.folder
        self.root = person.root and home / person.root
        self.env = variables(home, person.profile)
        self.seen = {}
        self.unmet = []
        self._private = private
        for folder in filter(None, (self.folder, self.root)):
            folder.mkdir(exist_ok=True)
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self.folder,
            env=os.environ | self.env | {"PWD": str(self.folder)},
        )
        self._client = Client(
            self._process.stdout,
            self._write,
            self.leave,
            revision=MODERN if person.dual_era else LEGACY,
            roots=self.root and [self.root.as_uri()],
        )

    def _write(self, data):
        self._process.stdin.write(data)
        self._process.stdin.flush()

    def open(self):
        self.seen["opening"] = {"revision": self._client.open().revision}
        self.list_tools("tools at first")

    def list_tools(self, label):
        self.seen[label] = self._outcome("tools/list")
        if not self.seen[label].get("result", {}).get("tools"):
            self.unmet.append(f"{label}: {self.seen[label]}")

    def leave(self):
        self._process.stdin.close()
        try:
            self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._process.terminate()
            self._process.wait(PATIENCE)

    def call(self, label, tool, arguments=None, *, shows=(), lacks=(), fails=False):
        """Record the outcome, and return its text. The keywords say what a right one is like."""
        assert label not in self.seen
        outcome = self._outcome("tools/call", {"name": tool, "arguments": arguments or {}})
        self.seen[label], text = outcome, _text(outcome)
        if (
            ("error" in outcome or outcome["result"].get("isError", False)) != fails
            or not all(str(part) in text for part in shows)
            or any(str(part) in text for part in lacks)
        ):
            self.unmet.append(f"{label}: wanted {shows=}, {lacks=}, {fails=}; got {text}")
        return text

    def let_start(self, tool, shows):
        """Wait for what a private server does in its own time, before any model could call it.

        Through Quasar there is no such wait: the first call may be what starts the server.
        """
        deadline = time.monotonic() + PATIENCE
        params = {"name": tool, "arguments": {}}
        while self._private and str(shows) not in _text(self._outcome("tools/call", params)):
            assert time.monotonic() < deadline, f"{tool} never showed {shows}"

    def _outcome(self, method, params=None):
        try:
            return {"result": self._client.request(method, params)}
        except Refused as error:
            return {"error": {"code": error.code, "message": str(error), "data": error.data}}


def _text(outcome):
    if "error" in outcome:
        return outcome["error"]["message"]
    return "\n".join(part.get("text", "") for part in outcome["result"]["content"])


def play(script, group, private, entry):
    home = Path.home()
    os.environ.update(DATES)
    (home / ".gitconfig").write_text("[user]\nname = Someone\nemail = someone@example.org\n")
    # What the daemon finds in the login shell is what no agent has.
    login = variables(home, "login") | DATES | {"PATH": os.environ["PATH"]}
    (home / ".profile").write_text("".join(f"export {k}='{v}'\n" for k, v in login.items()))
    with Workspace(home) as workspace, contextlib.ExitStack() as stack:
        if private:
            command = [entry["command"], *entry["args"]]
        else:
            workspace.write({"it": entry})
            command = [*QUASARCTL, "connect", "it"]
        stack.enter_context(script.beside())
        players = []
        for person in group:
            players.append(player := Player(person, home, command, private))
            stack.callback(player.leave)
            player.open()
        script.play(*players)
        for player in players[1:]:  # A script may make the first leave.
            player.list_tools("tools at last")
    report = json.dumps({each.name: {"seen": each.seen, "unmet": each.unmet} for each in players})
    for pattern in script.varies:
        report = re.sub(pattern, "*", report)
    return report.replace(str(home), "~")


def main(script, group, way, entry):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "needs a network namespace"
    print(play(SCRIPTS[script], GROUPS[group], way == "private", json.loads(entry)))


if __name__ == "__main__":
    main(*sys.argv[1:])
