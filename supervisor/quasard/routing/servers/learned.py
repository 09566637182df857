"""What outlives a server's processes: the evidence about it, and the catalogs that it gave."""

from collections.abc import Hashable
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from attrs import define, field

from quasard.routing.processes.facts import Evidence, Facts
from quasard.routing.processes.slot import Key
from quasard.wire.codec import canonical
from quasard.wire.description import TOOLS, ServerDescription

# One sighting of something that needs two is forgotten after this long.
SIGHTING_SECONDS = 7 * 24 * 3600
_MOST_CATALOGS = 32


class Rule(NamedTuple):
    """Which fact some evidence supports, how often it must be seen, and what follows from it."""

    fact: str
    value: bool | None
    sightings: int
    effect: str

    @property
    def disables(self) -> bool:
        return self.value is False or self.fact.startswith("dies_")

    def contradicts(self, other: "Rule") -> bool:
        return self.fact == other.fact and self.value != other.value


# What a server says of itself counts at once. A failure may be chance, so it must be seen twice.
RULES = {
    Evidence.TOOK_DISCOVER: Rule("speaks_modern", True, 1, ""),
    Evidence.REFUSED_DISCOVER: Rule("speaks_modern", False, 1, "only the legacy era is tried"),
    Evidence.FAILED_ON_DISCOVER: Rule("speaks_modern", False, 2, "only the legacy era is tried"),
    Evidence.LISTED_READERS: Rule("only_reads", True, 1, ""),
    Evidence.LISTED_WRITER: Rule("only_reads", False, 1, ""),
    Evidence.ASKED_ROOTS: Rule("asks_roots", True, 1, "clients share it only with equal roots"),
    Evidence.ASKED_ROOTS_AT_START: Rule("asks_roots_at_start", True, 1, "calls wait for that"),
    Evidence.ASKED_QUESTION: Rule("asks_questions", True, 1, "each client gets its own process"),
    Evidence.DIED_ON_CANCEL: Rule("dies_on_cancel", True, 2, "it is sent no cancels"),
    Evidence.DIED_ON_PING: Rule("dies_on_ping", True, 2, "it is not checked for hangs"),
    Evidence.SECOND_COPY_FAILED: Rule("runs_twice", False, 2, "calls wait while it is busy"),
}


class Sightings(NamedTuple):
    """How often some evidence was seen, and the date of the last time."""

    times: int
    last: float


class Stored(NamedTuple):
    """A catalog as it was at start-up, before any client's calls could change it."""

    description: ServerDescription
    place: str | None  # The folder and variables that it is valid for. None if roots shaped it.


@define(eq=False)
class Learned:
    """Owns the evidence about one server, the facts that follow from it, and its catalogs."""

    evidence: dict[Evidence, Sightings] = field(factory=dict)
    versions: dict[str, str] = field(factory=dict)  # By era, because the two may differ.
    catalogs: dict[str, Stored] = field(factory=dict)
    # The roots and capabilities that the last client needed. The next one probably does too.
    likely: Key = field(factory=Key)
    facts: Facts = field(init=False)

    def __attrs_post_init__(self) -> None:
        self._keep(self.evidence)

    def observe(self, evidence: Evidence, now: float) -> bool:
        """Count one sighting. False if it adds nothing to what is known."""
        rule, (times, last) = RULES[evidence], self.evidence.get(evidence, (0, now))
        # One agent's list may lack the tools that another's has, so it proves nothing for all.
        outranked = evidence is Evidence.LISTED_READERS and self.facts.only_reads is False
        if times >= rule.sightings or outranked:
            return False
        kept = {e: seen for e, seen in self.evidence.items() if not rule.contradicts(RULES[e])}
        earlier = times if now - last < SIGHTING_SECONDS else 0
        self._keep(kept | {evidence: Sightings(earlier + 1, now)})
        return True

    def note_version(self, description: ServerDescription) -> None:
        """Another version may behave differently. Its tools are classified when it has listed."""
        if self.versions.get(description.era, description.version) != description.version:
            kept = Evidence.TOOK_DISCOVER, Evidence.LISTED_READERS
            self._keep({each: seen for each, seen in self.evidence.items() if each in kept})
            self.versions.clear()
        self.versions[description.era] = description.version

    def forget_workarounds(self) -> None:
        self._keep({each: seen for each, seen in self.evidence.items() if not RULES[each].disables})

    def note_use(self, key: Key) -> None:
        if key.roots is not None and key.client is None and key.place == Key():
            self.likely = Key(roots=key.roots, capabilities=key.capabilities)

    def describe(self, evidence: Evidence) -> str | None:
        """A sentence for the log and for `status`. None for evidence that changes nothing."""
        rule, times = RULES[evidence], self.evidence[evidence].times
        if not rule.effect:
            return None
        if times < rule.sightings:
            return f"it {evidence.value} once; after a second time, {rule.effect}"
        return f"it {evidence.value}{' twice' if times > 1 else ''}, so {rule.effect}"

    def store(self, key: Key, description: ServerDescription) -> None:
        self.catalogs.pop(label := label_of(key), None)
        self.catalogs[label] = Stored(description, None if key.rooted else label_of(key.place))
        if len(self.catalogs) > _MOST_CATALOGS:
            del self.catalogs[next(label for label in self.catalogs if label != label_of(Key()))]

    def exact(self, key: Key) -> ServerDescription | None:
        stored = self.catalogs.get(label_of(key))
        return stored.description if stored else None

    def in_place(self, key: Key) -> ServerDescription | None:
        """A catalog from this folder and these variables that owes nothing to anyone's roots."""
        if description := self.exact(key.place):
            return description
        place = label_of(key.place)
        return next((s.description for s in self.catalogs.values() if s.place == place), None)

    def varies_by_client(self) -> bool:
        """Whether processes in one place have listed different tools."""
        lists = [
            (s.place, s.description.lists.get(TOOLS)) for s in self.catalogs.values() if s.place
        ]
        versions = {(place, tools and tools.digest) for place, tools in lists}
        return len(versions) > len({place for place, _ in lists})

    def nearest(self, key: Key) -> ServerDescription | None:
        """A catalog that owes nothing to another client's folder, variables or roots."""
        return self.in_place(key) or self.in_place(Key())

    def _keep(self, evidence: dict[Evidence, Sightings]) -> None:
        proven = (RULES[e] for e, seen in evidence.items() if seen.times >= RULES[e].sightings)
        values: dict[str, Any] = {rule.fact: rule.value for rule in proven}
        self.evidence, self.facts = evidence, Facts(**values)


def label_of(key: Key) -> str:
    """Keys with one label have one catalog, though they may belong to different clients."""
    info, roots = key.launch.client_info, key.roots and key.roots.uris
    name = str(info.get("name")) if isinstance(info, dict) else None
    return _digest(key.folder, key.variables, roots, key.capabilities, name, key.launch.revision)


@lru_cache(1024)
def _digest(*parts: Hashable) -> str:
    """Labels are stored, and variables may be secret."""
    return sha256(canonical(parts).encode()).hexdigest()[:32]
