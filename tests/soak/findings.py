"""What happened in a soak, and what of it breaks a promise."""

from collections import Counter

UNANSWERED = "calls unanswered"
ANSWERED_TWICE = "calls answered twice"
MISDELIVERED = "messages to the wrong client"
RUN_TWICE = "calls run twice"
RUN_THOUGH_REFUSED = "calls run though reported as not run"
FAILED = "calls failed with no fault to explain it"
LEAKED = "values that reached another agent"
UNTOLD = "values lost without a word"
UNSHARED = "servers that should be shared and never were"
LEFT = "processes left"
MEMORY = "growths of memory"
DESCRIPTORS = "growths of descriptors"
BUGS = "bugs in the daemon's log"
PROMISES = [
    *(UNANSWERED, ANSWERED_TWICE, MISDELIVERED, RUN_TWICE, RUN_THOUGH_REFUSED, FAILED),
    *(LEAKED, UNTOLD, UNSHARED, LEFT, MEMORY, DESCRIPTORS, BUGS),
]
READ_BACK = "read back by the agent that set them"
MEASURES = {
    "resident": "resident bytes",
    "trimmed": "resident bytes with free memory handed back",
    "blocks": "Python's allocated blocks",
    "descriptors": "descriptors",
}


class Findings:
    def __init__(self):
        self.counts = Counter()
        self.faults = Counter()
        self.state = Counter()
        self.first_served = {}  # By server and pid: the agent that it answered first.
        self.broken = {promise: [] for promise in PROMISES}
        self.not_run = {}  # By token: the error that said so.
        self.slowest = 0.0
        self.at_rest = []  # The daemon's `MEASURES`, after each of its rounds.

    def breach(self, promise, example):
        self.broken[promise].append(str(example)[:300])

    def audit(self, tokens):
        """`tokens` has one entry for each time that a server ran a call."""
        runs = Counter(tokens)
        outcomes = ("answered", "cancelled", "ended", "left")
        ended = sum(n for name, n in self.counts.items() if name.startswith(outcomes))
        if ended != self.counts["made"] and not self.broken[UNANSWERED]:
            self.breach(UNANSWERED, f"{self.counts['made']} were made, but {ended} ended")
        self.counts["run by a server"] = len(runs)
        for token, times in runs.items():
            if times > 1:
                self.breach(RUN_TWICE, token)
            if token in self.not_run:
                self.breach(RUN_THOUGH_REFUSED, (token, self.not_run[token]))

    @property
    def clean(self):
        tried = self.counts["answered with a result"] and self.state[READ_BACK]
        return bool(tried) and not any(self.broken.values())

    def report(self):
        lines = []
        tables = {"Calls": self.counts, "Values": self.state, "Faults": self.faults}
        for title, counts in tables.items():
            lines += [title, *(f"{n:>9,}  {name}" for name, n in sorted(counts.items()))]
        lines.append(f"The slowest answer took {self.slowest:.1f} s.")
        for measure, label in MEASURES.items():
            values = " then ".join(f"{each[measure]:,}" for each in self.at_rest)
            lines.append(f"At rest, {label}: {values}")
        lines.append("Must be none")
        for promise, examples in self.broken.items():
            lines += [f"{len(examples):>9,}  {promise}", *(" " * 13 + e for e in examples[:5])]
        return "\n".join(lines)
