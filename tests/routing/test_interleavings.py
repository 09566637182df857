"""Clients of both eras, servers, crashes and reloads in any order, against the one rule.

Every call carries a tag that names its client, and servers put that tag into all that the call
causes. So each message shows whose it is, whatever ids it travels under.
"""

import itertools
import json
import re
import sys
from collections import Counter

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from quasard.routing.call import Call
from quasard.routing.processes import classify, questions
from quasard.routing.processes.lifecycle import State
from quasard.routing.processes.relay import Relay
from quasard.routing.servers.server import Server
from quasard.wire.envelope import Fault
from tests.support.simulation import Client, World, spec

SERVERS = {"auto": {}, "one": {"scope": "shared"}, "own": {"scope": "client"}, "modern": {}}
SERVERS |= {"stateful": {}, "modern-stateful": {}}
IDS = st.sampled_from([0, 1, "1", 2])
ANY = st.integers(0, 11)
NAMES = st.sampled_from(["one", "one", "one", *SERVERS])
TAG = re.compile(r"tag-(\d+)-\d+")


def pick(items, number):
    items = list(items)
    return items[number % len(items)] if items else None


class Sharing(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.versions = dict.fromkeys(SERVERS, 0)
        self.world = World(*self.specs())
        self.world.settle()
        self.numbers = itertools.count()
        self.clients = []
        self.runs = Counter()
        self.values = {}  # link -> what `set_value` has left in that process.
        self.working = {}  # (link, id) -> the process, and the request that it has read.
        self.asking = {}  # (link, the question's id) -> the call that waits for the answer.
        for modern in False, False, True:
            self.connect(modern, None)

    def specs(self):
        return [spec(name, version, **SERVERS[name]) for name, version in self.versions.items()]

    # Clients.

    @rule(modern=st.booleans(), view=st.sampled_from([None, *SERVERS]))
    def connect(self, modern, view):
        client = Client(self.world.router, view, modern=modern, bridge=len(self.clients) % 2 == 0)
        client.number, client.open, client.asked = next(self.numbers), {}, []
        self.clients.append(client)

    @rule(who=ANY)
    def disconnect(self, who):
        if client := pick(self.clients, who):
            self.clients.remove(client)
            client.session.close()

    def send(self, client, identifier, method, params):
        if json.dumps(identifier) not in client.open:
            client.open[json.dumps(identifier)] = params
            client.request(identifier, method, params, progressToken=identifier)

    @rule(who=ANY, identifier=IDS, server=NAMES, read=st.booleans())
    def call(self, who, identifier, server, read, tool="work"):
        if client := pick(self.clients, who):
            name = tool if client.server else f"{server}__{tool}"
            arguments = {"tag": f"tag-{client.number}-{next(self.numbers)}"}
            self.send(client, identifier, "tools/call", {"name": name, "arguments": arguments})
            if read:
                self.servers_read()

    @rule(who=ANY, identifier=IDS, server=st.sampled_from(["stateful", "modern-stateful"]))
    def set_value(self, who, identifier, server):
        """Every later result of that process shows the value, and so whose it is."""
        client = pick(self.clients, who)
        if client and client.server in (None, server):
            self.call(who, identifier, server, read=True, tool="set_value")

    @rule(server=NAMES, identifier=IDS)
    def everyone_calls(self, server, identifier):
        for who in range(len(self.clients)):
            self.call(who, identifier, server, read=True)

    @rule(who=ANY, identifier=IDS, on=st.booleans())
    def subscribe(self, who, identifier, on):
        client = pick(self.clients, who)
        if client and client.modern:
            wanted = {"notifications": {"resourceSubscriptions": ["quasar://modern/x", "x"]}}
            self.send(client, identifier, "subscriptions/listen", wanted)
        elif client:
            method = "resources/subscribe" if on else "resources/unsubscribe"
            self.send(
                client, identifier, method, {"uri": "x" if client.server else "quasar://one/x"}
            )

    @rule(who=ANY, identifier=IDS)
    def cancel(self, who, identifier):
        if client := pick(self.clients, who):
            client.open.pop(json.dumps(identifier), None)
            client.say(method="notifications/cancelled", params={"requestId": identifier})

    @rule(who=ANY, which=ANY)
    def answer(self, who, which):
        client = pick([each for each in self.clients if each.asked], who)
        if client is None:
            return
        question, params = client.asked.pop(which % len(client.asked))
        response = {"by": client.number, "roots": [{"uri": f"file:///{client.number}"}]}
        if params is None:
            client.say(id=question["id"], result=response)
        else:
            responses = dict.fromkeys(question["inputRequests"], response)
            retry = {"requestState": question["requestState"], "inputResponses": responses}
            self.send(client, f"retry-{next(self.numbers)}", "tools/call", params | retry)

    @rule(who=ANY)
    def change_roots(self, who):
        if (client := pick(self.clients, who)) and not client.modern:
            client.say(method="notifications/roots/list_changed")

    @invariant()
    def clients_get_only_their_own(self):
        for client in self.clients:
            for message in client.read():
                tags = list(TAG.finditer(json.dumps(message)))
                assert all(int(tag[1]) == client.number for tag in tags), "reached a stranger"
                if message.get("method") == "notifications/progress":
                    params = client.open[json.dumps(message["params"]["progressToken"])]
                    assert params["arguments"]["tag"] == tags[0][0]
                elif "method" not in message:
                    assert json.dumps(message["id"]) in client.open, "an answer too many"
                    params = client.open.pop(json.dumps(message["id"]))
                    result = message.get("result", {})
                    if result.get("resultType") == "input_required":
                        client.asked.append((result, params))
                    elif "done" in result:
                        assert result["done"] == params["arguments"]["tag"]
                elif "id" in message:
                    client.asked.append((message, None))

    @invariant()
    def no_work_is_left_deferred(self):
        assert not any(self.world.router.runtime._queues)

    @invariant()
    def the_pools_agree_with_their_processes(self):
        for server in self.world.router.registry.all:
            for client, process in server.pool.assigned.items():
                assert client in process.slot.clients
                assert process in server.pool.live
            assert not (server.pool.outdated and server.pool.live), "two versions run at once"
        for process in self.world.processes:
            connected = process.routed.state in (State.READY, State.DRAINING)
            assert process.stopping or connected == (process.routed.relay is not None)

    # Servers.

    @rule()
    def servers_read(self):
        for process in self.world.processes:
            while messages := process.read():
                for message in messages:
                    self.take(process, message)

    def take(self, process, message):
        key, method = (process.link, message.get("id")), message.get("method")
        if method == "tools/call":
            params = message["params"]
            tag = params["arguments"]["tag"]
            self.runs[tag, params.get("requestState")] += 1
            assert self.runs[tag, params.get("requestState")] == 1, "ran twice"
            for response in params.get("inputResponses", {}).values():
                assert tag.startswith(f"tag-{response['by']}-")
            self.working[key] = process, message
            if params["name"] == "set_value":
                self.values[process.link] = tag
        elif method is None:
            tag, result = self.asking.pop(key), message.get("result", {})
            roots = [root["uri"].removeprefix("file:///") for root in result.get("roots", ())]
            assert all(tag.startswith(f"tag-{each}-") for each in roots), "a stranger's answer"
        elif method == "subscriptions/listen":
            meta = {"io.modelcontextprotocol/subscriptionId": message["id"]}
            params = {"notifications": message["params"]["notifications"], "_meta": meta}
            process.say(method="notifications/subscriptions/acknowledged", params=params)
        elif "id" in message:
            process.say(id=message["id"], result={})

    def is_asking(self, tag):
        return tag in self.asking.values()

    @rule(
        which=ANY,
        deed=st.sampled_from(
            ["finish", "finish and log", "progress", "log", "elicit", "elicit", "roots"]
        ),
    )
    def server_acts(self, which, deed):
        """Servers ignore cancels here, which is the hard case. They wait for their answers."""
        key = pick(self.working, which)
        if key is None:
            return
        process, request = self.working[key]
        tag = request["params"]["arguments"]["tag"]
        if deed == "progress":
            token = request["params"]["_meta"]["progressToken"]
            params = {"progressToken": token, "progress": 1, "message": tag}
            process.say(method="notifications/progress", params=params)
        elif deed == "log":
            process.say(method="notifications/message", params={"level": "info", "data": tag})
        elif deed.startswith("finish"):
            if not self.is_asking(tag):
                del self.working[key]
                process.say(
                    id=request["id"], result={"done": tag, "value": self.values.get(process.link)}
                )
                if deed == "finish and log":
                    process.say(
                        method="notifications/message", params={"level": "info", "data": tag}
                    )
        else:
            method = "roots/list" if deed == "roots" else "elicitation/create"
            question = {"method": method, "params": {"message": tag} if deed == "elicit" else {}}
            number = next(self.numbers)
            if process.modern:
                del self.working[key]
                result = {"inputRequests": {"q": question}, "requestState": f"{tag} {number}"}
                process.say(id=request["id"], result={"resultType": "input_required", **result})
            else:
                self.asking[process.link, number] = tag
                process.say(id=number, **question)

    def forget(self, process):
        self.working = {k: v for k, v in self.working.items() if k[0] is not process.link}
        self.asking = {k: v for k, v in self.asking.items() if k[0] is not process.link}

    @rule(which=ANY, delay=st.sampled_from([0, 0, 60]))
    def process_ends(self, which, delay):
        if process := pick(
            [p for p in self.world.processes if p.routed.state is not State.BACKOFF], which
        ):
            self.forget(process)
            process.end(delay)

    @rule()
    def processes_settle(self):
        for step in itertools.count():
            if not (waiting := [process for process in self.world.processes if process.due]):
                return
            assert step < 1000, "processes start and stop for ever"
            if waiting[0].stopping:
                self.forget(waiting[0])
                waiting[0].end()
            else:
                waiting[0].come_up()
            self.world.pass_time(0)

    # The file, and time.

    @rule(name=NAMES, deed=st.sampled_from(["change", "remove", "restart", "stop"]))
    def operate(self, name, deed):
        server = self.world.router.registry.servers.get(name)
        if deed == "change":
            self.versions[name] = next(self.numbers)
        elif deed == "remove":
            self.versions.pop(name, None)
        elif server and deed == "restart":
            self.world.order(name, Server.restart)
        elif server:
            self.world.order(name, lambda each: each.stop(Fault(1001, "stopped")))
        self.world.apply(*self.specs())

    @rule(seconds=st.sampled_from([0, 0.2, 6, 31, 601]))
    def time_passes(self, seconds):
        self.servers_read()
        self.world.pass_time(seconds)
        # The promise covers what a cancelled call does within CANCELLED_SECONDS. Later, it is over.
        for key, (process, request) in list(self.working.items()):
            relay = process.routed.relay
            known = relay.calls.keys() | relay.cancelled.calls.keys()
            if request["id"] not in known:
                del self.working[key]

    def teardown(self):
        if sys.exception() is not None:
            return
        for _ in range(200):
            self.processes_settle()
            self.servers_read()
            self.clients_get_only_their_own()
            owed = [p for c in self.clients for p in c.open.values() if "notifications" not in p]
            if not owed and not any(client.asked for client in self.clients):
                break
            for number in reversed(range(len(self.working))):
                self.server_acts(number, "finish")
            self.clients_get_only_their_own()
            self.answer(0, 0)
            self.world.pass_time(0.1)
        assert not owed, "never answered"
        while self.clients:
            self.disconnect(0)
        for _ in range(3):
            self.time_passes(601)
            self.processes_settle()
        self.every_table_is_empty()

    def every_table_is_empty(self):
        router = self.world.router
        asking = router.services.asking
        tables = [
            router.clients,
            asking.by_state,
            asking.by_client,
            router.services.tasks.by_identity,
        ]
        tables.append([timer for _, _, timer in self.world.timers if timer.action])
        for server in router.registry.all:
            tables += [server.dispatcher.waiting, server.watches.by_uri, server.waiters]
            tables += [server.pool.assigned, server.pool.processes[1:], server.pool.outdated]
        for process in self.world.processes:
            relay = process.routed.relay
            tables += [relay.calls, relay.cancelled.calls, relay.link.pending, relay.questions.open]
            tables += [relay.rounds.gathering, relay.rounds.expected, relay.subscriptions.uris]
            tables.append(process.routed.slot.clients)
        assert not any(tables), tables


def explore(examples):
    chosen = settings(max_examples=examples, stateful_step_count=60, phases=[Phase.generate])
    run_state_machine_as_test(Sharing, settings=settings(chosen, report_multiple_bugs=False))


def test_every_interleaving_keeps_the_rule():
    explore(300)


def pick_the_first_candidate(monkeypatch):
    monkeypatch.setattr(questions, "have_one_client", lambda candidates: True)


def send_every_call_again_after_a_crash(monkeypatch):
    real = Relay.fail_calls

    def careless(self, why, *_):
        return real(self, why, frozenset(self.calls))

    monkeypatch.setattr(Relay, "fail_calls", careless)


def take_every_tool_for_a_reader(monkeypatch):
    monkeypatch.setattr(classify, "reads", lambda name, tool: True)


def ignore_cancels(monkeypatch):
    monkeypatch.setattr(Call, "cancel", lambda self, reason=None: None)


def drop_the_calls_of_a_dead_process(monkeypatch):
    monkeypatch.setattr(Relay, "fail_calls", lambda self, *_: self.calls.clear())


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (pick_the_first_candidate, "stranger"),
        (send_every_call_again_after_a_crash, "ran twice"),
        (take_every_tool_for_a_reader, "stranger"),
        (ignore_cancels, None),
        (drop_the_calls_of_a_dead_process, "never answered"),
    ],
)
def test_a_broken_router_is_caught(monkeypatch, sabotage, complaint):
    sabotage(monkeypatch)
    with pytest.raises(AssertionError, match=complaint):
        explore(2000)
