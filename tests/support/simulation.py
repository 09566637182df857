"""The routing core with make-believe servers, clients and time, and no I/O."""

import gc
import heapq
import itertools
import json
import tracemalloc

from quasard.config.environment import NO_VARIABLES
from quasard.config.spec import Limits, ServerSpec
from quasard.routing.client import Origin
from quasard.routing.processes.lifecycle import Event, State
from quasard.routing.processes.reports import Connected, Ended, Listed
from quasard.routing.router import Router
from quasard.routing.servers.learned import Learned
from quasard.wire.codec import encode, members
from quasard.wire.codes import BRIDGE_STATE
from quasard.wire.description import TOOLS, Listing, ServerDescription
from quasard.wire.link import Exit, Link
from tests.support.agent import ABLE, LEGACY, META, MODERN

ELICIT = {"method": "elicitation/create", "params": {"message": "?"}}
WORK = {"name": "work", "annotations": {"readOnlyHint": True}}
SET = {"name": "set_value"}
DECLARED = {"tools": {}, "resources": {"subscribe": True}, "logging": {}}


def spec(name, version=0, **fields):
    """A server whose name starts with `m` speaks the modern era, and any other the legacy one.

    One whose name has `stateful` in it lists a tool that writes.
    """
    protocol = "modern" if name.startswith("m") else "legacy"
    return ServerSpec(name, None, f"{version}{fields.get('scope')}", protocol=protocol, **fields)


class Timer:
    def __init__(self, action):
        self.action = action

    def cancel(self):
        self.action = None


class Process:
    """Stands in for a supervisor and its child. A test makes each thing happen."""

    pid = executable = None
    backlog = 0

    def __init__(self, routed):
        self.routed = routed
        self.modern = routed.slot.spec.protocol == "modern"
        self.stopping = False
        self.link = None
        self.pipe = []  # Written to it, and not read yet.

    @property
    def due(self):
        """Whether it is starting or stopping."""
        return self.stopping or self.routed.state is State.STARTING

    def relist(self, kind):
        """These servers' lists never change."""

    def retry(self, *, reset_backoff):
        """It comes up when the test says so."""

    def stop(self, *, spare_detached):
        self.stopping, self.spares_detached = True, spare_detached

    def come_up(self, while_listing=lambda: None):
        self.link = Link(lambda message: self.pipe.append(json.loads(encode(message))))
        self.link.speak(MODERN if self.modern else LEGACY)
        tools = Listing.of(
            TOOLS, [WORK, SET] if "stateful" in self.routed.slot.spec.name else [WORK], {}
        )
        description = ServerDescription(self.link.revision, {}, DECLARED, {TOOLS: tools})
        self.routed.handle(Connected(self.link, description))
        while_listing()
        self.routed.handle(Listed(description))

    def read(self):
        taken, self.pipe = self.pipe, []
        return taken

    def say(self, **message):
        self.link.receive(members(json.dumps({"jsonrpc": "2.0", **message}).encode()))

    def end(self, delay=0, *, by_itself=False):
        unread = frozenset(m["id"] for m in self.read() if "id" in m and "method" in m)
        self.routed.handle(Event.EXITED)
        exit = Exit("was stopped" if self.stopping else "crashed", unread, by_itself=by_itself)
        self.routed.handle(Ended(exit, None if self.stopping else delay))


class Client:
    backlog = 0

    def __init__(self, router, server=None, *, modern=False, **options):
        self.modern = modern
        self.server = server
        self.inbox = []
        self.session = router.connect(self, Origin(server, **options))
        if not modern:
            self.say(id="hello", method="initialize", params={"capabilities": ABLE})
            self.say(method="notifications/initialized")

    def send(self, message, call):
        if call != b'"hello"':
            self.inbox.append(json.loads(encode(message)))

    def say(self, **message):
        line = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.session.receive(members(line), len(line))

    def request(self, identifier, method, params, **meta):
        if self.modern:
            meta |= {META + "protocolVersion": MODERN, META + "clientCapabilities": ABLE}
        self.say(id=identifier, method=method, params=params | {"_meta": meta})

    def read(self):
        taken, self.inbox = self.inbox, []
        return [
            m for m in taken if not m.get("method", "").endswith(("list_changed", BRIDGE_STATE))
        ]


class World:
    def __init__(self, *specs, **limits):
        self.limits = Limits(**limits)
        self.time = 0.0
        self.timers = []
        self.launched = []
        self.logged = []
        self._numbers = itertools.count()
        self.router = Router(self)
        self.apply(*specs)

    def apply(self, *specs):
        self.router.apply({each.name: each for each in specs}, self.limits, NO_VARIABLES)

    def order(self, name, order):
        self.router.order([self.router.registry.servers[name]], order)

    @property
    def processes(self):
        self.launched = [each for each in self.launched if each.routed.state is not State.GONE]
        return self.launched

    def pass_time(self, seconds):
        end = self.time + seconds
        while self.timers and self.timers[0][0] <= end:
            self.time, _, timer = heapq.heappop(self.timers)
            if timer.action is not None:
                timer.action()
        self.time = end

    def settle(self):
        """Let every process that is starting or stopping get there."""
        while waiting := [p for p in self.processes if p.due]:
            waiting[0].end() if waiting[0].stopping else waiting[0].come_up()
            self.pass_time(0)

    def now(self):
        return self.time

    def later(self, seconds, action):
        timer = Timer(action)
        heapq.heappush(self.timers, (self.time + seconds, next(self._numbers), timer))
        return timer

    date = now

    def launch(self, process):
        self.launched.append(Process(process))
        return self.launched[-1]

    def load(self, spec):
        return Learned()

    def save(self, spec, learned):
        """Nothing is stored."""

    def end_jobs(self, server):
        """These servers start none."""

    def log(self, server, text, *, verbose=False):
        if not verbose:
            self.logged.append(text)

    def changed(self):
        """Nobody waits."""

    def token(self):
        return f"token{next(self._numbers)}"


def busy(world, count, **options):
    """Clients that each have one call open at the server `a`, and the ids that it sees."""
    world.settle()
    clients = [Client(world.router, "a", **options) for _ in range(count)]
    for client in clients:
        client.request(1, "tools/call", {"name": "work"})
    world.settle()
    return clients, [message["id"] for process in world.processes for message in process.read()]


def refusals(process):
    return [(m["id"], m["error"]["message"]) for m in process.read() if "error" in m]


def retained(action):
    """How many bytes `action` leaves allocated."""
    gc.collect()
    tracemalloc.start()
    action()
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size
