"""A client that keeps calling, and checks all that it hears against what it asked.

Every client uses the same ids and progress tokens. Each call carries a token that no other has,
which the server records and repeats in its progress, its question and its result.
"""

import itertools
import json
from dataclasses import dataclass

import trio

from quasard.wire import codes
from tests.soak import findings, links
from tests.soak.stage import ASKING, SERVERS, SPARED
from tests.support.agent import LEGACY, META, MODERN

CAPABILITIES = {"elicitation": {}}
MOST_OPEN = 4
NOT_RUN = (codes.UNAVAILABLE, codes.SHUTTING_DOWN)
ERRORS = {
    codes.UNAVAILABLE: "the server is unavailable",
    codes.OUTCOME_UNKNOWN: "outcome unknown",
    codes.SHUTTING_DOWN: "the daemon is stopping",
}
_tokens = map("soak-{}".format, itertools.count())
_names = map("agent-{}".format, itertools.count())


@dataclass
class Request:
    method: str
    params: dict
    began: float
    server: str | None = None
    token: str | None = None


async def keep_calling(kind, stage, connect, modern, dice, end):
    while trio.current_time() < end:
        talk = kind(stage, connect, modern, dice)
        try:
            await talk.run(end)
        except* OSError:
            talk.cut()
        talk.record_unanswered()
        await trio.sleep(dice.uniform(0.05, 0.3))


class Conversation:
    """One connection's life."""

    servers = SERVERS
    named_in_url = False

    def __init__(self, stage, connect, modern, dice):
        self.stage, self.findings, self.dice = stage, stage.findings, dice
        self.connect, self.modern = connect, modern
        self.name = next(_names)
        self.view = dice.choice([None, dice.choice(self.servers)])
        self.folder = dice.choice(stage.folders)
        self.began = trio.current_time()
        self.deaf_until = 0
        self.ids = itertools.count()
        self.open, self.cancelled, self.answered = {}, {}, set()
        self.tokens = set()
        self.shaken = False
        self.fate = None  # What excuses the calls that are open at the end.
        self.changed = trio.Event()
        self.scope = trio.CancelScope()

    async def run(self, end):
        dice = self.dice
        with self.scope:
            async with self.connect(self) as self.link, trio.open_nursery() as self.nursery:
                self.nursery.start_soon(self.link.read)
                if await self.shake_hands():
                    await self.work(min(end, self.began + dice.expovariate(1 / 20)))
                    ending = dice.choice([self.stall, self.vanish, None])
                    if ending and trio.current_time() < end:
                        await ending()
                await self.wait_for_room(1)
                self.nursery.cancel_scope.cancel()

    async def shake_hands(self):
        if self.modern:
            return True
        info = {"name": "soak", "version": "1"}
        params = {"protocolVersion": LEGACY, "capabilities": CAPABILITIES, "clientInfo": info}
        await self.send(Request("initialize", params, self.began))
        await self.wait_for_room(1)
        if self.shaken:
            await self.link.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return self.shaken

    async def work(self, end):
        dice = self.dice
        while trio.current_time() < end:
            await self.wait_for_room(MOST_OPEN)
            seconds = dice.choice([0, 0, 0, 0.02, 0.3])
            await self.call(seconds=seconds, size=dice.choice([0] * 50 + [100_000]))
            await trio.sleep(dice.expovariate(8))
            if self.open and dice.random() < 0.1:
                identifier = dice.choice(list(self.open))
                self.cancelled[identifier] = self.open.pop(identifier)
                self.findings.counts["cancelled"] += 1
                cancel = {"method": "notifications/cancelled", "params": {"requestId": identifier}}
                await self.link.send({"jsonrpc": "2.0", **cancel})

    async def stall(self):
        """Asks for more than limits.queueBytes, or for less, and does not read for a while."""
        self.findings.faults["a client stops reading"] += 1
        self.deaf_until = trio.current_time() + self.dice.uniform(0.5, 2)
        for _ in range(self.dice.choice([3, 15])):
            await self.call(size=100_000)

    async def vanish(self):
        self.findings.faults["a client vanishes"] += 1
        await self.call(seconds=0.3)
        await trio.sleep(self.dice.uniform(0, 0.1))
        self.fate = "left by their client"
        self.scope.cancel()
        await trio.lowlevel.checkpoint()

    async def call(self, **arguments):
        server, token = self.view or self.dice.choice(SERVERS), next(_tokens)
        ask = server in ASKING and self.dice.random() < 0.2
        await self.call_tool(server, "echo", token, arguments | {"ask": ask})

    async def call_tool(self, server, tool, token, arguments):
        params = {"name": tool if self.view else f"{server}__{tool}"}
        params["arguments"] = arguments | {"token": token}
        self.tokens.add(token)
        self.findings.counts["made"] += 1
        await self.send(Request("tools/call", params, trio.current_time(), server, token))

    async def send(self, request):
        await self.link.send(self.enter(request))

    def enter(self, request, **more):
        self.open[identifier := next(self.ids)] = request
        meta = {"progressToken": identifier}
        if self.modern:
            meta |= {META + "protocolVersion": MODERN, META + "clientCapabilities": CAPABILITIES}
        params = request.params | more | {"_meta": meta}
        return {"jsonrpc": "2.0", "id": identifier, "method": request.method, "params": params}

    async def wait_for_room(self, most):
        while len(self.open) >= most:
            identifier, oldest = next(iter(self.open.items()))
            with trio.move_on_at(oldest.began + self.stage.patience):
                await self.changed.wait()
                self.changed = trio.Event()
                continue
            if self.open.pop(identifier, None):
                self.cancelled[identifier] = oldest
                self.breach(findings.UNANSWERED, oldest)

    def cut(self):
        """The connection has ended. Only the daemon's end or a stall may do that."""
        if not self.scope.cancel_called:
            self.scope.cancel()
            if self.excused(self.began) and not (self.connect is links.bridge and self.shaken):
                self.fate = "ended with their connection"
            else:
                self.breach(
                    findings.UNANSWERED, f"the connection ended, with {len(self.open)} open"
                )

    def record_unanswered(self):
        for request in self.open.values():
            if self.fate is None:
                self.breach(findings.UNANSWERED, request)
            elif request.token is not None:
                self.findings.counts[self.fate] += 1

    def excused(self, since):
        return self.deaf_until or self.stage.last_outage >= since

    def breach(self, promise, what):
        era = "modern" if self.modern else "legacy"
        self.findings.breach(
            promise, f"{era} {self.connect.__name__} to {self.view or 'all'}: {what}"
        )

    def take(self, message):
        method, params = message.get("method"), message.get("params")
        if self.scope.cancel_called:
            return
        if method == "notifications/progress":
            owner = self.open.get(params["progressToken"])
            owner = owner or self.cancelled.get(params["progressToken"])
            if owner is None or owner.token != params["message"]:
                self.breach(findings.MISDELIVERED, message)
        elif method == "elicitation/create":
            reply = {"jsonrpc": "2.0", "id": message["id"], "result": self.answer(message)}
            self.nursery.start_soon(self.link.send, reply)
        elif method is None:
            self.take_reply(message["id"], message)

    def answer(self, question):
        self.findings.counts["questions put to a client"] += 1
        if question["params"]["message"] not in self.tokens:
            self.breach(findings.MISDELIVERED, question)
        return {"action": "accept", "content": {"answered": question["params"]["message"]}}

    def take_reply(self, identifier, reply):
        if identifier in self.answered:
            self.breach(findings.ANSWERED_TWICE, reply)
            return
        self.answered.add(identifier)
        if identifier in self.cancelled:
            return
        request = self.open.pop(identifier, None)
        self.changed.set()
        if request is None:
            self.breach(findings.MISDELIVERED, reply)
        elif request.token is None:
            self.shaken = "result" in reply
        elif "error" in reply:
            self.take_error(request, reply["error"])
        elif (result := reply["result"]).get("resultType") == "input_required":
            answers = {key: self.answer(each) for key, each in result["inputRequests"].items()}
            state = {key: result[key] for key in ["requestState"] if key in result}
            retry = self.enter(request, inputResponses=answers, **state)
            self.nursery.start_soon(self.link.send, retry)
        else:
            self.take_result(request, json.loads(result["content"][0]["text"]))

    def take_result(self, request, said):
        self.shaken = True
        if {said["token"], said.get("answered", request.token)} != {request.token}:
            self.breach(findings.MISDELIVERED, (request.token, said))
        self.findings.counts["answered with a result"] += 1
        self.findings.slowest = max(self.findings.slowest, trio.current_time() - request.began)
        if "pid" in said:
            first = self.findings.first_served.setdefault((request.server, said["pid"]), self.name)
            if first != self.name:
                self.findings.counts["served by a local process that another agent had used"] += 1

    def take_error(self, request, error):
        kind = ERRORS.get(error["code"]) or error["message"][:60]
        self.findings.counts[f"answered with error {error['code']}: {kind}"] += 1
        if error["code"] in NOT_RUN:
            self.findings.not_run[request.token] = error["message"], request.params["arguments"]
        # A bridge keeps such a call for the next daemon.
        kept = self.connect is links.bridge and error["code"] == codes.SHUTTING_DOWN
        if kept or not self.may_fail(request, error):
            self.breach(findings.FAILED, (request.token, error))

    def may_fail(self, request, error):
        return request.server not in SPARED or self.excused(request.began)
