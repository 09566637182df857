"""The three ways to the daemon. Each hands what arrives to a `Conversation`."""

import contextlib
import json
import os
import subprocess

import httpx2
import trio

from tests.support.agent import LEGACY, MODERN
from tests.support.harness import QUASARCTL

TOKEN = "the-soak-token"


class Lines:
    def __init__(self, talk, stream):
        self.talk, self.stream = talk, stream
        self.writing = trio.Lock()

    async def send(self, message):
        async with self.writing:
            with contextlib.suppress(trio.BrokenResourceError):  # The reader will say so.
                await self.stream.send_all(json.dumps(message).encode() + b"\n")

    async def read(self):
        held = b""
        with contextlib.suppress(trio.BrokenResourceError):
            async for data in self.stream:
                *lines, held = (held + data).split(b"\n")
                for line in lines:
                    self.talk.take(json.loads(line))
                await trio.sleep_until(self.talk.deaf_until)
        self.talk.cut()


@contextlib.asynccontextmanager
async def socket(talk):
    async with await trio.open_unix_socket(talk.stage.workspace.places.agent_socket) as stream:
        link = Lines(talk, stream)
        params = {"server": talk.view, "cwd": talk.folder}
        await link.send({"jsonrpc": "2.0", "method": "quasar/attach", "params": params})
        yield link


@contextlib.asynccontextmanager
async def bridge(talk):
    view = [talk.view] if talk.view else []
    with trio.CancelScope(shield=True):
        process = await trio.lowlevel.open_process(
            [*QUASARCTL, "--config", talk.stage.workspace.config, "connect", *view],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=talk.folder,
            env={"HOME": os.environ["HOME"], "PATH": os.defpath},
        )
    try:
        yield Lines(talk, process.stdio)
    finally:
        with trio.CancelScope(shield=True):
            if talk.open:
                process.kill()
            await process.stdio.aclose()
            await process.wait()


class Http:
    def __init__(self, talk, client):
        self.talk, self.client = talk, client
        self.base = talk.stage.url
        self.url = f"{self.base}/{talk.view}" if talk.view else self.base
        if talk.named_in_url:
            self.url += f"?agent={talk.name}"
        self.posts = {}

    async def send(self, message):
        method = message.get("method")
        if method == "notifications/cancelled" and self.talk.modern:
            self.posts.get(message["params"]["requestId"], trio.CancelScope()).cancel()
        elif method and "id" in message:
            self.posts[message["id"]] = scope = trio.CancelScope()
            self.talk.nursery.start_soon(self.request, message, scope)
        else:
            await self.post(message)

    async def request(self, message, scope):
        with scope:
            await self.post(message)
        del self.posts[message["id"]]
        if message["id"] in self.talk.open:
            self.talk.cut()

    async def post(self, message):
        if self.talk.stage.url != self.base:  # That port is not the daemon's any more.
            self.talk.cut()
            return
        headers = {}
        if self.talk.modern:
            headers["Mcp-Method"] = message["method"]
            if "name" in message["params"]:
                headers["Mcp-Name"] = message["params"]["name"]
        with contextlib.suppress(httpx2.TransportError):
            async with self.client.stream("POST", self.url, json=message, headers=headers) as reply:
                if session := reply.headers.get("mcp-session-id"):
                    self.client.headers["Mcp-Session-Id"] = session
                await trio.sleep_until(self.talk.deaf_until)
                if reply.headers.get("content-type") == "text/event-stream":
                    async for line in reply.aiter_lines():
                        if line.startswith("data: {"):
                            self.talk.take(json.loads(line[6:]))
                elif (body := await reply.aread()) and json.loads(body).get("id") is not None:
                    self.talk.take(json.loads(body))

    async def read(self):
        """Nothing comes but in answer to a request."""


@contextlib.asynccontextmanager
async def http(talk):
    if talk.stage.url is None:
        raise ConnectionRefusedError
    headers = {
        "Accept": "application/json, text/event-stream",
        "Authorization": f"Bearer {TOKEN}",
        "MCP-Protocol-Version": MODERN if talk.modern else LEGACY,
    }
    client = httpx2.AsyncClient(headers=headers, timeout=None, trust_env=False)
    link = Http(talk, client)
    try:
        yield link
    finally:
        with trio.CancelScope(shield=True), contextlib.suppress(httpx2.TransportError):
            async with contextlib.aclosing(client):
                if "Mcp-Session-Id" in client.headers and talk.stage.url == link.base:
                    await client.delete(link.url)
