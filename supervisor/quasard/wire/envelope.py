"""The four kinds of JSON-RPC message, and the exception that becomes an error reply."""

from __future__ import annotations

from typing import Any

from quasard.wire.codec import Message, load, members_at, text_at


class Fault(Exception):
    """A request that cannot be served. It carries its own reply."""

    def __init__(self, code: int, text: str, data: Any = None) -> None:
        super().__init__(text)
        self.code = code
        self.data = data

    def copy(self) -> Fault:
        """Raise a copy of a stored fault, since each raise of one object adds to its traceback."""
        return Fault(self.code, str(self), self.data)

    def reply(self, identifier: Any = None) -> Message:
        error: Message = {"code": self.code, "message": str(self)}
        if self.data is not None:
            error["data"] = self.data
        return {"jsonrpc": "2.0", "id": identifier, "error": error}


def request(identifier: Any, method: str, params: Any = None) -> Message:
    message = {"jsonrpc": "2.0", "id": identifier, "method": method}
    return message if params is None else message | {"params": params}


def notification(method: str, params: Any = None) -> Message:
    message = {"jsonrpc": "2.0", "method": method}
    return message if params is None else message | {"params": params}


def result(identifier: Any, value: Any) -> Message:
    return {"jsonrpc": "2.0", "id": identifier, "result": value}


def error_code(reply: Message) -> Any:
    """The code of an error reply; None for a result."""
    return load(members_at(reply, "error").get("code"))


def error_text(reply: Message) -> str:
    return text_at(members_at(reply, "error"), "message") or "an error with no message"
