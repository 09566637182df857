"""`quasarctl connect`: a stdio server that forwards to the daemon, and survives its restarts.

One thread copies each way, since Windows cannot wait on stdin and a pipe together. The main thread
reads from the daemon, and is the one that connects.
"""

from __future__ import annotations

import _thread
import os
import sys

from quasard.client import run_flags
from quasard.client.blocking import Client, Disconnected, NoDaemon, RpcError
from quasard.client.pending_lines import PendingLines
from quasard.client.replay_state import ReplayState, may_hide
from quasard.host.dial import Connection, dial, wait_closed
from quasard.host.paths import Places, find_config
from quasard.wire.framing import Framer, Oversize, message_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Long reads are for the middle of a long line. Both stay under the size from which malloc maps
# fresh pages for each read, which would cost more than all else that the bridge does.
_SHORT_READ = 16 * 1024
_LONG_READ = 120 * 1024
_POLL_SECONDS = 0.25
NO_DAEMON = 69


def run(config: str | None, server: str | None) -> int:
    path, named = find_config(config)
    places = Places(path)
    bridge = Bridge(places, server, may_start=named or places.is_users)
    try:
        bridge.run()
    except KeyboardInterrupt:
        return 130
    return NO_DAEMON


class Bridge:
    """Owns the connection to the current daemon, and the agent's stdin and stdout."""

    def __init__(self, places: Places, server: str | None, *, may_start: bool) -> None:
        self._places = places
        self._may_start = may_start
        self._pending = PendingLines()
        self._connection: Connection | None = None
        # Held from marking a request as answered until its reply is written to the agent.
        self._stdout_lock = _thread.allocate_lock()
        # Held until a write to the daemon has succeeded or its requests are marked unsent.
        self._send_lock = _thread.allocate_lock()
        # Used as an event: released when a request finds no daemon.
        self._daemon_needed = _thread.allocate_lock()
        self._daemon_needed.acquire()
        try:
            # Some editors start servers elsewhere than in the project, but can name it.
            folder = os.path.abspath(os.environ.get("QUASAR_FOLDER") or os.getcwd())
        except FileNotFoundError:
            folder = None
        self._attach: dict[str, object] = {
            "server": server,
            "cwd": folder,
            "env": dict(os.environ),
            "bridge": True,
        }

    def run(self) -> None:
        """Returns only if no daemon can be started. Otherwise the process exits with the agent."""
        try:
            connection = dial(self._places.agent_socket)
        except OSError:
            # `quasarctl down` keeps running bridges from starting a daemon, but not new bridges.
            run_flags.clear_down(self._places)
            started = self._start()
            if isinstance(started, str):
                self._report_start_failure(started)
                return
            connection = started
        self._resume_session(connection)
        _thread.start_new_thread(self._copy_input, ())
        while True:
            self._copy_output(connection)
            connection.close()
            with self._send_lock:
                self._connection = None
                self._write_to_agent(ReplayState.daemon_gone)
            connection = self._reconnect()
            self._resume_session(connection)

    def _start(self) -> Connection | str:
        """A connection to a daemon that may have to be started, or why there is none."""
        from quasard.client.launch import LaunchError, ensure_running

        places = self._places
        if not (self._may_start or run_flags.was_started(places)):
            return (
                f"{places.config} has never been started, and a file that may have come with a "
                f"repository does not run by itself; read it, then run `quasarctl up` in "
                f"{places.workspace}"
            )
        try:
            ensure_running(places, None)
            return dial(places.agent_socket)
        except (LaunchError, OSError) as error:
            return str(error)

    def _report_start_failure(self, reason: str) -> None:
        """Report on stderr and in an error reply, since agents differ in which they show."""
        print(f"quasarctl: {reason}", file=sys.stderr, flush=True)
        if sys.stdin.isatty():
            return

        def answer() -> None:
            with open(0, "rb", closefd=False) as agent:
                self._pending.add(True, agent.readline().rstrip() + b"\n")
            self._fail_waiting_requests(reason)
            self._daemon_needed.release()

        _thread.start_new_thread(answer, ())
        self._daemon_needed.acquire(timeout=2)

    def _reconnect(self) -> Connection:
        from contextlib import suppress

        with self._pending as state:
            eager = state.subscribed
        while True:
            # A dying daemon closes its connections before its listener, so connecting proves
            # nothing. Only an answer shows that a daemon is running.
            with suppress(OSError, NoDaemon, Disconnected):
                with Client(self._places.agent_socket) as trial, suppress(RpcError):
                    trial.request("ping")
                return dial(self._places.agent_socket)
            # A daemon that someone stopped stays stopped until an agent needs it.
            if eager or self._expects_answers():
                eager = False
                started = self._start()
                if not isinstance(started, str):
                    return started
                self._fail_waiting_requests(started)
            self._daemon_needed.acquire(timeout=_POLL_SECONDS)

    def _resume_session(self, connection: Connection) -> None:
        params = self._attach | self._credential()
        with self._send_lock:
            with self._pending as state:
                params["lost"] = sorted(state.at_risk)
                attach = message_line({"method": "quasar/attach", "params": params})
                replay = attach + state.restore() + state.resend()
            self._connection = connection
            try:
                connection.sendall(replay)
            except OSError:
                return  # Reading will show that this daemon has gone too.
        self._write_to_agent(ReplayState.list_changed_notifications)

    def _credential(self) -> dict[str, object]:
        """Proof that this is no sandbox. Without it, servers get none of the agent's variables."""
        try:
            with Client(self._places.control_socket) as control:
                return control.request("credential")
        except (OSError, NoDaemon, Disconnected, RpcError):
            return {}

    def _copy_input(self) -> None:
        framer, size = Framer(sys.maxsize), _SHORT_READ
        try:
            while data := os.read(0, size):
                if size == _SHORT_READ and data[-1] == 10:
                    self._forward(data)
                else:
                    size = _SHORT_READ if data[-1] == 10 else _LONG_READ
                    self._forward_each(framer.feed(data))
            self._forward_each(framer.finish())
        except OSError:
            pass
        # After end of input a real server would still answer its open requests. Do the same, for as
        # long as the agent reads stdout.
        while self._expects_answers() and not wait_closed(1, 0.02):
            pass
        with self._stdout_lock:
            os._exit(0)

    def _expects_answers(self) -> bool:
        with self._pending as state:
            return state.expects_answers

    def _forward_each(self, lines: list[bytes | Oversize]) -> None:
        for line in lines:
            assert isinstance(line, bytes)
            self._forward(line)

    def _forward(self, lines: bytes) -> None:
        with self._send_lock:
            self._pending.add(True, lines)
            try:
                if self._connection is not None:
                    self._connection.sendall(lines)
                    return
            except OSError:
                if lines.count(b"\n") > 1:
                    # Earlier lines may have reached the daemon, so they are not safe to resend.
                    return
            with self._pending as state:
                state.unsent.update(state.open.keys() & self._pending.latest_requests)
            if self._daemon_needed.locked():
                self._daemon_needed.release()

    def _copy_output(self, connection: Connection) -> None:
        framer, size = Framer(sys.maxsize), _SHORT_READ
        while True:
            try:
                data = connection.recv(size)
            except OSError:
                return
            if not data:
                return
            if size == _SHORT_READ and data[-1] == 10 and not may_hide(data):
                with self._stdout_lock:
                    self._pending.add(False, data)
                    _write(data)
                continue
            size = _SHORT_READ if data[-1] == 10 else _LONG_READ
            if lines := framer.feed(data):
                with self._stdout_lock:
                    with self._pending as state:
                        shown = b"".join(filter(state.from_daemon, lines))  # type: ignore[arg-type]
                    _write(shown)

    def _write_to_agent(self, compose: Callable[[ReplayState], bytes]) -> None:
        with self._stdout_lock:
            with self._pending as state:
                data = compose(state)
            _write(data)

    def _fail_waiting_requests(self, reason: str) -> None:
        self._write_to_agent(lambda state: state.no_daemon(reason))


def _write(data: bytes) -> None:
    try:
        sent = os.write(1, data) if data else 0
        while sent < len(data):
            sent += os.write(1, memoryview(data)[sent:])
    except OSError:
        os._exit(0)  # The agent has gone.
