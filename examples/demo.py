"""A short tour of Quasar, which `make run` gives.

It works in a scratch home and workspace, needs no network, and leaves nothing running.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from socket_client import Agent

from quasard.ctl.text import paint
from quasard.host.paths import launcher

PATIENCE_SECONDS = 60
QUASARCTL = launcher("quasarctl")


def heading(text):
    print(f"\n{paint(text, 'bold')}")


def note(text):
    print(f"  {text}")


def run(*arguments):
    """Run quasarctl as a person would, in plain sight."""
    print(paint(f"$ quasarctl {shlex.join(arguments)}", "cyan"), flush=True)
    if code := subprocess.run([*QUASARCTL, *arguments]).returncode:
        sys.exit(code)


def ask(*arguments):
    return subprocess.run(
        [*QUASARCTL, *arguments], stdout=subprocess.PIPE, text=True
    ).stdout.strip()


def pids():
    """The pid of each server that is ready."""
    servers = json.loads(ask("status", "--json"))["servers"]
    return {server["name"]: server["pids"][0] for server in servers if server["state"] == "ready"}


def wait_for(what, condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"Gave up waiting for {what}.")
        time.sleep(0.05)


def share(alice, bob):
    heading("2. Two agents share a server that keeps no state")
    product = alice.call("toolbox__calculator", operation="multiply", a=6, b=7)
    note(f"Alice multiplies 6 by 7:  {json.loads(product)['result']}")
    note(f"Bob asks for the time:    {bob.call('starter__get_time')}")
    calls = json.loads(bob.call("toolbox__server_stats"))["operation_count"]
    note(f"Bob asks the toolbox how many calls it has had: {calls}, one of them Alice's")
    run("call", "starter__echo", "message=a shell is a client too")


def crash(alice):
    heading("3. A server is killed, and comes back")
    before = pids()["toolbox"]
    print(paint(f"$ kill -9 {before}", "cyan"))
    os.kill(before, signal.SIGKILL)
    wait_for("the toolbox", lambda: pids().get("toolbox", before) != before)
    note(f"The toolbox is now pid {pids()['toolbox']}.")
    note(f"Alice, who never reconnected: {alice.call('toolbox__echo', message='still here')}")


def edit(alice, bob):
    heading("4. The file is edited. The new server keeps state, so each agent gets its own")
    before = pids()
    file = Path(".quasar/mcp.json")
    config = json.loads(file.read_text())
    script = str(Path(__file__).with_name("notes_server.py"))
    config["mcpServers"]["notes"] = {"command": sys.executable, "args": [script]}
    file.write_text(json.dumps(config, indent=2))
    note(f'Saved {file} with one more server, "notes".')
    wait_for("the new server", lambda: "notes" in pids())
    note(f"Alice writes a note: {alice.call('notes__set_note', text='deploy to staging')}")
    note(f"Bob writes another:  {bob.call('notes__set_note', text='deploy to production')}")
    note(f"Alice reads hers:    {alice.call('notes__get_note')}")
    kept = [name for name, pid in pids().items() if before.get(name) == pid]
    note(f"Left running as they were: {', '.join(kept)}")
    run("status")


def tour():
    heading("1. Start the daemon on the bundled servers")
    print(paint("$ quasarctl init", "cyan"))
    print(ask("init").partition("\n\n")[0])
    run("up")
    alice, bob = Agent(ask("socket")), Agent(ask("socket"))
    share(alice, bob)
    crash(alice)
    edit(alice, bob)

    heading("5. Stop")
    daemon = psutil.Process(json.loads(ask("status", "--json"))["pid"])
    family = [daemon, *daemon.children(recursive=True)]
    run("down")
    wait_for("every process to end", lambda: not any(map(is_alive, family)))
    note(f"All {len(family)} processes have ended.")
    print("\nFor your own: `quasarctl init`, then `quasarctl up`, in any folder.")


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def main():
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="quasar-") as scratch:
        home = Path(scratch).resolve()
        os.environ["HOME"] = str(home)
        for name in ("QUASAR_CONFIG", "XDG_CONFIG_HOME"):
            os.environ.pop(name, None)
        (home / "demo").mkdir()
        os.chdir(home / "demo")
        try:
            tour()
        finally:
            # Named in full, so that it can never be some other file's daemon that stops.
            ask("--config", str(home / "demo/.quasar/mcp.json"), "down")


if __name__ == "__main__":
    main()
