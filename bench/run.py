"""What every section needs: the durations, the entrants to measure, and the results."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TypeVar

import psutil
from attrs import Factory, frozen

from bench.entrants import Entrant
from bench.errors import Failed, TimedOut, deadline
from bench.peers import PEERS
from bench.results import Metric, Results

T = TypeVar("T")
E = TypeVar("E", bound=Entrant)


@frozen
class Run:
    """Owns the results of one benchmark run, and its options."""

    quick: bool
    with_peers: bool
    results: Results = Factory(Results)

    @property
    def peers(self) -> tuple[type[Entrant], ...]:
        return PEERS if self.with_peers else ()

    def seconds(self, full: float) -> float:
        return full / 3 if self.quick else full

    def interleaved(self, entrants: Sequence[T], rounds: int = 5) -> Iterator[T]:
        """Each entrant once a round, so that drift in the machine's speed affects all alike."""
        for _ in range(1 if self.quick else rounds):
            yield from entrants

    @contextlib.contextmanager
    def attempt(self, entrant: str, *metrics: Metric, seconds: float = 30) -> Iterator[None]:
        """A failure inside becomes the figure of `metrics`, and the run goes on."""
        try:
            with deadline(seconds):
                yield
        except (Failed, TimedOut, OSError, psutil.Error) as error:
            for metric in metrics:
                self.results.fail(metric, entrant, " ".join(str(error).split()))


@contextlib.contextmanager
def running(entrant: E) -> Iterator[E]:
    """Launch and wait for an answer. Not for use inside `attempt`: there is only one SIGALRM."""
    with contextlib.closing(entrant):
        try:
            with deadline(60):
                entrant.launch()
                entrant.wait_ready()
                entrant.wait_idle()
        except (Failed, TimedOut) as error:
            raise Failed(
                f"{entrant.name} did not start: {error}\n{entrant.sandbox.log_tail()}"
            ) from None
        yield entrant


@contextlib.contextmanager
def all_running(kinds: Sequence[type[Entrant]]) -> Iterator[list[Entrant]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(running(kind())) for kind in kinds]
