"""What a misbehaving client or server costs a bystander, and how soon a killed server is back."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable, Iterator
from time import perf_counter

from bench import load
from bench.client import Client
from bench.entrants import SERVER, Direct, Socket
from bench.results import Metric, Target
from bench.run import Run, running
from bench.sandbox import entry

P99 = Metric("A bystander's calls", "Bystander's p99", "ms")
WORST = Metric("A bystander's calls", "Bystander's slowest", "ms")
RECOVERY = Metric("After kill -9", "Until a call is answered", "ms")

_QUIET, _NOT_READING = "nothing amiss", "a client never reads"
_FLOODS = {
    "junk floods stdout": "stdout",
    "log messages flood stdout": "notifications",
    "text floods stderr": "stderr",
}
_OWN_START, _KILLED = "the server's own start", "Quasar, from the kill"
_HEALTHY_SECONDS = 10.5  # A shorter run is followed by a backoff.
_VICTIMS = [f"victim{number}" for number in range(7)]

TARGETS = (
    *(
        Target(P99, case, "3 ms more", of=(_QUIET,), plus=0.003)
        for case in (_NOT_READING, *_FLOODS)
    ),
    Target(RECOVERY, _KILLED, "its own start and 20 ms", of=(_OWN_START,), plus=0.02),
)


def measure(run: Run) -> None:
    with running(Socket(dict.fromkeys([SERVER, "noisy", *_VICTIMS], entry()))) as quasar:
        quasar.sandbox.run(quasar.ctl("up"))
        healthy = perf_counter() + _HEALTHY_SECONDS
        for case in run.interleaved([_QUIET, _NOT_READING, *_FLOODS], rounds=3):
            with (
                run.attempt(case, P99, WORST),
                _misbehaving(quasar, case, run.seconds(1.5)) as before_call,
            ):
                times = _time_bystander(quasar.client(), run.seconds(1.5), before_call)
                run.results.add(P99, case, load.p99(times))
                run.results.add(WORST, case, max(times))

        time.sleep(max(0, healthy - perf_counter()))
        with running(Direct()) as direct:
            for name in _VICTIMS:
                with run.attempt(_OWN_START, RECOVERY):
                    run.results.add(
                        RECOVERY, _OWN_START, load.time_new_client(direct.connect, Client.echo)
                    )
                with run.attempt(_KILLED, RECOVERY):
                    run.results.add(RECOVERY, _KILLED, _kill(quasar.client(), name))


def _time_bystander(client: Client, seconds: float, before_call: Callable[[], None]) -> list[float]:
    """With a pause between calls, or thousands of quick ones would hide each stall."""
    times, end = [], perf_counter() + seconds
    while perf_counter() < end:
        before_call()
        times.append(load.timed(client.echo))
        time.sleep(0.002)
    return times


@contextlib.contextmanager
def _misbehaving(quasar: Socket, case: str, seconds: float) -> Iterator[Callable[[], None]]:
    """Yields what is to be done before each of the bystander's calls."""
    culprit = quasar.client()

    def ask_and_never_read() -> None:
        """Call the bystander's server until dropped for not reading, then reconnect."""
        nonlocal culprit
        try:
            culprit.link.send(culprit.compose_call("produce", size=500_000))
        except ConnectionError:
            culprit = quasar.client()

    if case in _FLOODS:
        culprit.prefix = "noisy__"
        culprit.link.send(culprit.compose_call("flood", kind=_FLOODS[case], seconds=seconds))
    yield ask_and_never_read if case == _NOT_READING else lambda: None
    if case in _FLOODS:
        culprit.expect("done")
    culprit.close()


def _kill(client: Client, name: str) -> float:
    client.prefix = f"{name}__"
    victim = os.pidfd_open(client.identify()[0])
    start = perf_counter()
    signal.pidfd_send_signal(victim, signal.SIGKILL)
    # A call that the dying server may have read must fail, so wait until the server has exited.
    with select.epoll() as poller:
        poller.register(victim, select.EPOLLIN)
        poller.poll()
    os.close(victim)
    client.echo()
    return perf_counter() - start
