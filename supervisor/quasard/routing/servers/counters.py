"""A server's counters, for `status` and the metrics."""

from bisect import bisect_left

from attrs import define, field

from quasard.routing.call import Call

BUCKET_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)


@define
class Counters:
    """Owns the counts of one server's answered calls and restarts."""

    calls: int = 0
    errors: int = 0  # Error replies. A result with `isError` is a tool doing its job.
    restarts: int = 0
    seconds: float = 0
    recent_seconds: float = 0
    buckets: list[int] = field(factory=lambda: [0] * (len(BUCKET_SECONDS) + 1))

    def add_call(self, call: Call) -> None:
        """Internal calls and cancelled calls are not counted."""
        outcome, seconds = call.outcome, call.client.runtime.now() - call.started
        if call.key and outcome != "cancelled":
            self.calls = calls = self.calls + 1
            self.errors += outcome != "ok"
            self.seconds += seconds
            self.recent_seconds += (seconds - self.recent_seconds) / (calls if calls < 20 else 20)
            self.buckets[bisect_left(BUCKET_SECONDS, seconds)] += 1

    def add_restart(self) -> None:
        self.restarts += 1
