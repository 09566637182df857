"""`quasarctl connect`: looks like a server on stdio, and outlives any one daemon.

One thread copies each way, since Windows cannot wait on stdin and a pipe together. The main
thread reads from the daemon, and is the one that connects.
"""

from __future__ import annotations

import _thread
import os
import sys

from quasard.client import run_flags
from quasard.client.journal import Journal
from quasard.client.ledger import Ledger, may_hide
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
_LOOK_SECONDS = 0.25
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
    def __init__(self, places: Places, server: str | None, *, may_start: bool) -> None:
        self._places = places
        self._may_start = may_start
        self._journal = Journal()
        self._connection: Connection | None = None
        self._saying = _thread.allocate_lock()  # Held from closing a request to writing its reply.
        self._sending = _thread.allocate_lock()  # Held while a write to the daemon is undecided.
        self._wanted = _thread.allocate_lock()  # Released when a request finds no daemon.
        self._wanted.acquire()
        try:
            # Some editors start servers elsewhere than in the project, but can name it.
            folder = os.path.abspath(os.environ.get("QUASAR_FOLDER") or os.getcwd())
        except FileNotFoundError:
            folder = None
        params = {"server": server, "cwd": folder, "env": dict(os.environ)}
        self._attach = message_line({"method": "quasar/attach", "params": params})

    def run(self) -> None:
        """Returns only if no daemon can be had at the start; else the agent's leaving ends it."""
        try:
            connection = dial(self._places.agent_socket)
        except OSError:
            run_flags.clear_down(self._places)  # `down` holds for open bridges, not for new ones.
            started = self._start()
            if isinstance(started, str):
                self._turn_away(started)
                return
            connection = started
        self._greet(connection)
        _thread.start_new_thread(self._copy_input, ())
        while True:
            self._copy_output(connection)
            connection.close()
            with self._sending:
                self._connection = None
                self._say(Ledger.daemon_gone)
            connection = self._reconnect()
            self._greet(connection)

    def _start(self) -> Connection | str:
        """A connection to a daemon that may have to be started, or why there is none."""
        from quasard.client.launch import LaunchError, revive

        places = self._places
        if not (self._may_start or run_flags.was_started(places)):
            return (
                f"{places.config} has never been started, and a file that may have come with a "
                f"repository does not run by itself; read it, then run `quasarctl up` in "
                f"{places.workspace}"
            )
        try:
            revive(places, None)
            return dial(places.agent_socket)
        except (LaunchError, OSError) as error:
            return str(error)

    def _turn_away(self, reason: str) -> None:
        """Say why on both channels: some agents show a server's stderr, and others its errors."""
        print(f"quasarctl: {reason}", file=sys.stderr, flush=True)
        if sys.stdin.isatty():
            return

        def answer() -> None:
            with open(0, "rb", closefd=False) as agent:
                self._journal.add(True, agent.readline().rstrip() + b"\n")
            self._refuse_waiting(reason)
            self._wanted.release()

        _thread.start_new_thread(answer, ())
        self._wanted.acquire(timeout=2)

    def _reconnect(self) -> Connection:
        from contextlib import suppress

        from quasard.client.blocking import Client, Disconnected, NoDaemon, RpcError

        with self._journal as ledger:
            eager = ledger.subscribed
        while True:
            # A dying process drops its connections before its listener, so only an answer counts.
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
                self._refuse_waiting(started)
            self._wanted.acquire(timeout=_LOOK_SECONDS)

    def _greet(self, connection: Connection) -> None:
        with self._sending:
            with self._journal as ledger:
                greeting = self._attach + ledger.restore() + ledger.resend()
            self._connection = connection
            try:
                connection.sendall(greeting)
            except OSError:
                return  # Reading will show that this daemon has gone too.
        self._say(Ledger.news)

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
        # A server would still answer what it has been asked, if anyone is there to read it.
        while self._expects_answers() and not wait_closed(1, 0.02):
            pass
        with self._saying:
            os._exit(0)

    def _expects_answers(self) -> bool:
        with self._journal as ledger:
            return ledger.expects_answers

    def _forward_each(self, lines: list[bytes | Oversize]) -> None:
        for line in lines:
            assert isinstance(line, bytes)
            self._forward(line)

    def _forward(self, lines: bytes) -> None:
        with self._sending:
            self._journal.add(True, lines)
            try:
                if self._connection is not None:
                    self._connection.sendall(lines)
                    return
            except OSError:
                if lines.count(b"\n") > 1:
                    return  # Only the last line is sure not to have arrived whole.
            with self._journal as ledger:
                ledger.unsent.update(ledger.open.keys() & self._journal.latest_requests)
            if self._wanted.locked():
                self._wanted.release()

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
                with self._saying:
                    self._journal.add(False, data)
                    _write(data)
                continue
            size = _SHORT_READ if data[-1] == 10 else _LONG_READ
            if lines := framer.feed(data):
                with self._saying:
                    with self._journal as ledger:
                        shown = b"".join(filter(ledger.from_daemon, lines))  # type: ignore[arg-type]
                    _write(shown)

    def _say(self, compose: Callable[[Ledger], bytes]) -> None:
        with self._saying:
            with self._journal as ledger:
                data = compose(ledger)
            _write(data)

    def _refuse_waiting(self, reason: str) -> None:
        self._say(lambda ledger: ledger.no_daemon(reason))


def _write(data: bytes) -> None:
    try:
        sent = os.write(1, data) if data else 0
        while sent < len(data):
            sent += os.write(1, memoryview(data)[sent:])
    except OSError:
        os._exit(0)  # The agent has gone.
