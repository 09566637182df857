"""A client that also keeps a value in servers whose entries say nothing about sharing.

The value is the token of the call that set it, and every reply says which value the call found.
"""

import itertools

import trio

from quasard.wire import codes
from tests.soak import findings, links
from tests.soak.clients import Conversation
from tests.soak.stage import KEEPING, SPARED_KEEPING
from tests.support.agent import META

TELLINGS = {codes.UNAVAILABLE: "a refusal", codes.OUTCOME_UNKNOWN: "an open call"}
_tokens = map("kept-{}".format, itertools.count())


class Keeper(Conversation):
    """It has one call open at a time, so that the order of its writes is certain."""

    servers = KEEPING

    def __init__(self, stage, connect, modern, dice):
        super().__init__(stage, connect, modern, dice)
        self.named_in_url = dice.random() < 0.5
        self.writes = set()
        self.relied_on = {}  # By server: the last write that succeeded, until it is told of a loss.

    def enter(self, request, **more):
        message = super().enter(request, **more)
        if self.modern:
            # Over HTTP, modern agents in one process are one client unless a name or URL differs.
            name = "soak" if self.named_in_url else self.name
            message["params"]["_meta"][META + "clientInfo"] = {"name": name, "version": "1"}
        return message

    async def work(self, end):
        dice = self.dice
        while trio.current_time() < end:
            tool = dice.choice(["set_value", "get_value", "echo"])
            if tool == "echo":
                await self.call()
            else:
                server, token = self.view or dice.choice(KEEPING), next(_tokens)
                if tool == "set_value":
                    self.writes.add(token)
                await self.call_tool(server, tool, token, {"seconds": dice.choice([0, 0, 0.1])})
            await self.wait_for_room(1)
            await trio.sleep(dice.expovariate(15))

    def take_result(self, request, said):
        super().take_result(request, said)
        server, found, writes = request.server, said.get("found"), request.token in self.writes
        earlier = self.relied_on.get(server)
        if found in self.writes:
            self.findings.state[findings.READ_BACK] += 1
        elif found is not None:
            self.breach(findings.LEAKED, f"{request.token} found {found} in {server}")
        elif writes and earlier is not None:  # Only a call that may write has to be refused.
            if self.needs_no_word(server, earlier.began):
                self.findings.state["lost to something that was asked for"] += 1
            else:
                what = f"{server} lost {earlier.token}, and then ran {request.token}"
                self.breach(findings.UNTOLD, what)
        if writes:
            self.findings.state["set"] += 1
            self.relied_on[server] = request

    def needs_no_word(self, server, since):
        # Only a bridge is the same client to the next daemon.
        new_client = self.connect is not links.bridge and self.stage.last_outage >= since
        return new_client or self.stage.was_asked_to_forget(server, since)

    def take_error(self, request, error):
        super().take_error(request, error)
        text, how = error["message"], TELLINGS.get(error["code"])
        for server in list(self.relied_on):
            name = "The server" if server == request.server else server
            if how and any(f"{each} {codes.STATE_LOST_TEXT}" in text for each in (name, server)):
                del self.relied_on[server]
                cause = "the daemon" if "Quasar" in text else "a server"
                self.findings.state[f"lost with {cause}, as {how} told"] += 1

    def may_fail(self, request, error):
        if request.server != SPARED_KEEPING:
            return super().may_fail(request, error)
        # A bridge may learn long afterwards that the daemon died.
        tells = error["code"] == codes.UNAVAILABLE and codes.STATE_LOST_TEXT in error["message"]
        return self.excused(self.began if tells else request.began)
