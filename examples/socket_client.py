"""Call a tool over Quasar's agent socket, with nothing but the standard library.

Usage: python socket_client.py "$(quasarctl socket)"
"""

import itertools
import json
import socket
import sys


class Agent:
    """Owns one MCP session on the agent socket."""

    def __init__(self, path):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(path)
            self.stream = connection.makefile("rwb")  # Keeps the connection open.
        self.ids = itertools.count(1)
        me = {"name": "example", "version": "1"}
        self.request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=me)

    def request(self, method, **params):
        message = {"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}
        self.stream.write(json.dumps(message).encode() + b"\n")
        self.stream.flush()
        # Until a client sends notifications/initialized, the next line is always the reply.
        reply = json.loads(self.stream.readline())
        if "error" in reply:
            raise RuntimeError(reply["error"]["message"])
        return reply["result"]

    def call(self, tool, **arguments):
        result = self.request("tools/call", name=tool, arguments=arguments)
        if result.get("isError"):
            raise RuntimeError(result["content"][0]["text"])
        return result["content"][0]["text"]


if __name__ == "__main__":
    agent = Agent(sys.argv[1])
    print(*(tool["name"] for tool in agent.request("tools/list")["tools"]))
    print(agent.call("toolbox__calculator", operation="multiply", a=6, b=7))
