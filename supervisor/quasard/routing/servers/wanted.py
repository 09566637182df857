"""What a server is to run, and the sharing keys that follow from that."""

import math

from attrs import frozen

from quasard.config.spec import ServerSpec
from quasard.routing.client import Client
from quasard.routing.processes.slot import Key
from quasard.routing.servers import keys
from quasard.routing.servers.learned import Learned
from quasard.wire.envelope import Fault


@frozen
class Wanted:
    """One version of a server's wanted state. A process of an earlier generation is outdated."""

    spec: ServerSpec
    learned: Learned
    previous: Learned | None = None  # From before the entry changed, for places not listed since.
    generation: int = 0
    since: float = 0  # When this generation began.
    refusal: Fault | None = None  # Set while the server is not to run at all.
    stop_by: float = math.inf

    @property
    def private(self) -> bool:
        return keys.effective_scope(self.spec, self.learned.facts) == "client"

    def key_for(self, client: Client) -> Key:
        return keys.key_for(self.spec, self.learned.facts, client.runtime.environment, client)

    def shared_key(self, client: Client) -> Key:
        return keys.shared_key(self.spec, self.learned.facts, client.runtime.environment, client)

    def likely_key(self) -> Key:
        """The key of a process that is started for nobody in particular."""
        by_roots = keys.splits_by_roots(self.spec, self.learned.facts) and not self.private
        return self.learned.likely if by_roots else keys.EVERYONE

    def uses_roots(self, client: Client) -> bool:
        """Whether the client's roots must be known before it is given a process."""
        facts = self.learned.facts
        if not (facts.asks_roots and client.has_roots):
            return False
        return facts.asks_roots_at_start if self.private else keys.splits_by_roots(self.spec, facts)

    def needs_roots(self, client: Client) -> bool:
        return client.roots is None and self.uses_roots(client)
