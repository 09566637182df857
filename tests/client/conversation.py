"""An agent and a line of daemons that talk through a `PendingLines`, as the bridge would have them.

Each byte of `choices` decides one thing. The property test and the fuzzer both run this.
"""

import json
from collections import Counter

from quasard.client.pending_lines import PendingLines
from quasard.client.replay_state import ReplayState, may_hide
from quasard.wire import codes

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
LISTEN = "subscriptions/listen"
STOPPING = {"code": codes.SHUTTING_DOWN, "message": codes.SHUTTING_DOWN_TEXT}
ERRORS = [{"code": -32602, "message": "no"}, {"code": codes.SHUTTING_DOWN, "message": "mine"}]
ID_FORMS = ["%d", "-%d", '"%d"', '"é%d"', '"\\u00e9\\/%d"', '"\\ud83d\\"%d"', '"\x7f%d"', "%d.50"]
DECOYS = [{}, {"id": 1, "method": "initialize"}, {"text": ',"id":2}', "result": {}}]


class Daemon:
    def __init__(self):
        self.inbox = []  # Lines written to it that it has not read.
        self.open = {}  # By the id's value: the request, and the id as it was spelled.
        self.settings = {}
        self.acknowledged = set()
        self.stopping = False


class Conversation:
    def __init__(self, choices):
        self.choices = iter(choices)
        self.pending = PendingLines()
        self.daemon = Daemon()
        self.numbers = iter(range(1, 10**9))
        self.spelled = {}
        self.waiting = {}  # The agent's requests without an answer, by id.
        self.cancelled = set()
        self.questions = set()
        self.acknowledged = set()
        self.settings = {}  # What the agent has been told is so.
        self.runs = Counter()
        self.in_doubt = set()  # Calls that a daemon had when it went.

    @property
    def state(self):
        with self.pending as state:
            return state

    def pick(self, options):
        return options[next(self.choices, 0) % len(options)]

    def spell(self, identifier=None, **members):
        """A message, with its members in some order. `identifier` is JSON text."""
        parts = [f'"{name}":{json.dumps(value)}' for name, value in members.items()]
        for part in ['"jsonrpc":"2.0"', *([f'"id": {identifier}'] if identifier else [])]:
            parts.insert(self.pick(range(len(parts) + 1)), part)
        text = "{" + ",".join(parts + self.pick([[], [], ['"more":1']])) + "}"
        return text.replace("tools/", self.pick(["tools/", "tools\\/"]))

    # The agent.

    def say(self, text):
        line = text.encode() + b"\n"
        self.pending.add(True, line)
        if self.daemon is None:
            self.state.unsent.update(self.pending.latest_requests)
        else:
            self.daemon.inbox.append(line)

    def request(self, method, params):
        spelled = self.pick(ID_FORMS) % next(self.numbers)
        self.waiting[identifier := json.loads(spelled)] = method, params
        self.spelled[identifier] = spelled
        return self.spell(spelled, method=method, params=params)

    def call(self):
        self.say(self.request(self.pick(["tools/call", "tools/list"]), self.pick(DECOYS)))

    def batch(self):
        self.say("[" + ",".join(self.request("tools/call", {}) for _ in range(2)) + "]")

    def listen(self):
        wanted = self.pick([{"toolsListChanged": True}, {}])
        self.say(self.request(LISTEN, {"notifications": wanted}))

    def set_something(self):
        method, params = self.pick(
            [
                ("logging/setLevel", {"level": self.pick(["debug", "error"])}),
                ("resources/subscribe", {"uri": self.pick("ab")}),
                ("resources/unsubscribe", {"uri": self.pick("ab")}),
            ]
        )
        # Two that are open at once could take effect in either order.
        if all(setting(*each) != setting(method, params) for each in self.waiting.values()):
            self.say(self.request(method, params))

    def cancel(self):
        if options := [key for key, each in self.waiting.items() if not setting(*each)]:
            identifier = self.pick(options)
            del self.waiting[identifier]
            self.cancelled.add(identifier)
            self.say(self.spell(method="notifications/cancelled", params={"requestId": identifier}))

    def answer_question(self):
        if self.questions:
            self.questions.remove(identifier := self.pick(sorted(self.questions)))
            self.say(self.spell(json.dumps(identifier), result=self.pick(DECOYS)))

    def misspeak(self):
        """The daemon refuses each of these with a null id, which is then all that is owed."""
        bad = self.pick(["true", "{}", "[1]", "01", "1e", '"\t"', '"\\x"'])
        if self.daemon:
            self.state.from_agent(self.spell(bad, method="tools/call").encode() + b"\n")
            assert self.state.expects_answers
            assert self.state.from_daemon(self.spell("null", error=ERRORS[0]).encode() + b"\n")

    def hear(self, data):
        for line in data.splitlines():
            heard = json.loads(line)
            for message in heard if isinstance(heard, list) else [heard]:
                self.take(message, message.get("id"), message.get("params"))

    def take(self, message, identifier, params):
        match message.get("method"):
            case None if identifier in self.cancelled:
                pass
            case None:
                assert identifier in self.waiting, "answered twice, or never asked"
                method, params = self.waiting.pop(identifier)
                code = message.get("error", {}).get("code")
                assert message.get("error") != STOPPING
                assert (code == codes.OUTCOME_UNKNOWN) == (identifier in self.in_doubt)
                assert code != codes.UNAVAILABLE or not self.runs[identifier]
                if code is None:
                    apply(self.settings, method, params)
            case "notifications/subscriptions/acknowledged":
                listen = params["_meta"][SUBSCRIPTION]
                assert listen in self.waiting.keys() - self.acknowledged
                self.acknowledged.add(listen)
            case "notifications/tools/list_changed" if params:
                listen = params["_meta"][SUBSCRIPTION]
                assert listen in self.acknowledged
                assert self.waiting[listen][1]["notifications"]
            case "notifications/cancelled":
                self.questions.remove(params["requestId"])
            case "roots/list":
                self.questions.add(identifier)

    # The daemon.

    def write(self, text):
        line = text.encode() + b"\n"
        if not may_hide(line):
            self.pending.add(False, line)
            self.hear(line)
        elif self.state.from_daemon(line):
            self.hear(line)

    def read(self):
        if self.daemon and self.daemon.inbox:
            read = json.loads(self.daemon.inbox.pop(0))
            for message in read if isinstance(read, list) else [read]:
                self.serve(message, batched=isinstance(read, list))

    def serve(self, message, batched):
        daemon, method, identifier = self.daemon, message.get("method"), message.get("id")
        if method == "notifications/cancelled":
            daemon.open.pop(message["params"]["requestId"], None)
        elif method == "notifications/initialized":
            assert "initialize" in daemon.settings
            daemon.settings["initialized"] = True
        elif method is not None:
            assert identifier not in daemon.open
            assert method == "initialize" or "initialize" in daemon.settings or not self.legacy
            spelled = self.spelled.get(identifier) or json.dumps(identifier)
            if method == "tools/call" and daemon.stopping and not batched:
                self.write(self.spell(spelled, error=STOPPING))
                self.refused.add(identifier)
                return
            if method == "tools/call":
                self.runs[identifier] += 1
                assert self.runs[identifier] == 1, "run twice"
            apply(daemon.settings, method, message["params"])
            daemon.open[identifier] = method, spelled

    def reply(self):
        daemon = self.daemon
        if not (daemon and daemon.open):
            return
        identifier = self.pick(list(daemon.open))
        method, spelled = daemon.open[identifier]
        if method == LISTEN:
            if identifier not in daemon.acknowledged:
                daemon.acknowledged.add(identifier)
                params = {"_meta": {SUBSCRIPTION: identifier}}
                self.write(
                    self.spell(method="notifications/subscriptions/acknowledged", params=params)
                )
            return
        del daemon.open[identifier]
        outcomes = [{"result": {"capabilities": {"tools": {}}}}]
        if method.startswith("tools/"):
            outcomes += [{"result": decoy} for decoy in DECOYS] + [{"error": e} for e in ERRORS]
        self.write(
            self.pick(["%s", "%s", "%s", "[%s]"] if method == "tools/call" else ["%s"])
            % self.spell(spelled, **self.pick(outcomes))
        )

    def ask(self):
        if self.daemon:
            self.write(self.spell(f'"q-{next(self.numbers)}"', method="roots/list"))

    def begin_stopping(self):
        if self.daemon:
            self.daemon.stopping = True

    def die(self):
        if self.daemon:
            self.daemon = None
            calls = {key for key, (method, _) in self.waiting.items() if method == "tools/call"}
            self.in_doubt = calls - self.refused
            self.hear(self.state.daemon_gone())
            assert not self.in_doubt & self.waiting.keys()
            assert not self.questions

    def fail_to_start(self):
        if self.daemon is None and ("initialize" in self.settings or not self.legacy):
            self.hear(self.state.no_daemon("it does not start"))
            assert all(method == LISTEN for method, _ in self.waiting.values())

    def start(self):
        if self.daemon is None:
            self.daemon, self.refused = Daemon(), set()
            self.daemon.inbox += (self.state.restore() + self.state.resend()).splitlines()
            self.hear(self.state.list_changed_notifications())

    def consider_leaving(self):
        owed = any(method != LISTEN for method, _ in self.waiting.values())
        assert self.state.expects_answers == owed

    def run(self, steps):
        self.legacy, self.refused = self.pick([True, False]), set()
        if self.legacy:
            self.say(self.request("initialize", {"capabilities": {}}))
            self.say(self.spell(method="notifications/initialized"))
        actions = [self.call, self.read, self.reply] * 3 + [self.start, self.consider_leaving] * 2
        actions += [self.cancel, self.misspeak, self.begin_stopping, self.die, self.fail_to_start]
        if self.legacy:
            actions += [self.batch, self.set_something, self.set_something]
            actions += [self.ask, self.answer_question]
        else:
            actions += [self.listen]
        for _ in range(steps):
            self.pick(actions)()
        self.finish()

    def finish(self):
        """With a daemon that stays, all is answered, and it knows what the agent believes."""
        if self.daemon and self.daemon.stopping:
            self.die()
        self.start()
        daemon = self.daemon
        while daemon.inbox:
            self.read()
        self.choices = iter(range(10**9))
        while daemon.open.keys() - daemon.acknowledged:
            self.reply()
            self.choices = iter(range(next(self.numbers), 10**9))
        assert self.waiting.keys() == daemon.open.keys() <= self.acknowledged
        assert len(self.state.open) == len(self.waiting)
        assert not self.state.unsent
        assert daemon.settings.pop("initialized", False) == self.legacy
        assert daemon.settings == self.settings


def setting(method, params):
    """The name of what a request sets, if it sets anything."""
    return params.get("uri") or (method in ("initialize", "logging/setLevel") and method)


def apply(settings, method, params):
    if method == "resources/unsubscribe":
        settings.pop(params["uri"], None)
    elif name := setting(method, params):
        settings[name] = params


def check_conversation(choices):
    Conversation(choices).run(len(choices) // 4)


def check_noise(lines):
    """Whatever an agent writes, the bridge goes on, and says only good JSON to either side."""
    state = ReplayState()
    for line in lines:
        for key in state.from_agent(line + b"\n"):
            meta = b'{"_meta":{"%s":%s}}' % (SUBSCRIPTION.encode(), key)
            if state.open.get(key, [b""])[0] == LISTEN.encode():
                method = b'"method":"notifications/subscriptions/acknowledged"'
                state.from_daemon(b'{%s,"params":%s}\n' % (method, meta))
            elif len(line) % 2:
                state.from_daemon(b'{"id":%s,"result":{"capabilities":{}}}\n' % key)
    said = state.daemon_gone() + state.list_changed_notifications() + state.no_daemon("none")
    assert all(json.loads(line)["jsonrpc"] == "2.0" for line in said.split(b"\n")[:-1])
    assert not state.expects_answers
    state.restore()
    state.resend()
