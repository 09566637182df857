"""One client's requests and their replies, in either protocol era. No I/O."""

from __future__ import annotations

from quasar_servers.toolbox.definitions import TOOLS
from quasar_servers.toolbox.tools import NAME, Toolbox
from quasard import __version__
from quasard.wire import codes, envelope, revisions, translate
from quasard.wire.codec import Malformed, Message, load, members_at, text_at
from quasard.wire.envelope import Fault

SERVER_INFO = {"name": NAME, "version": __version__}
_CAPABILITIES: Message = {"tools": {}}
# The revision that brought each field.
_SINCE = {
    "annotations": "2025-03-26",
    "title": "2025-06-18",
    "outputSchema": "2025-06-18",
    "structuredContent": "2025-06-18",
}


class Session:
    """Owns the protocol revision that one client negotiated."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._revision = revisions.LATEST_LEGACY

    def answer(self, request: Message) -> Message:
        """The reply to a request. Blocks where `is_slow` says so."""
        identifier = request.get("id")
        try:
            method = text_at(request, "method")
            if method is None:
                raise Fault(codes.INVALID_REQUEST, "a request needs a method")
            params = members_at(request, "params")
            meta = members_at(params, "_meta")
            if revisions.VERSION_KEY in meta or method == "server/discover":
                return envelope.result(identifier, self._modern(method, params, meta))
            return envelope.result(identifier, self._legacy(method, params))
        except Fault as fault:
            return fault.reply(identifier)
        except Malformed as error:
            return Fault(codes.INVALID_PARAMS, str(error)).reply(identifier)

    def _legacy(self, method: str, params: Message) -> Message:
        if method == "initialize":
            self._revision = revisions.negotiate(text_at(params, "protocolVersion"))
            return {
                "protocolVersion": self._revision,
                "capabilities": _CAPABILITIES,
                "serverInfo": SERVER_INFO,
            }
        return {} if method == "ping" else self._tools(method, params, self._revision)

    def _modern(self, method: str, params: Message, meta: Message) -> Message:
        revisions.check_envelope(meta)
        result: Message
        if method == "server/discover":
            result = {"supportedVersions": [revisions.MODERN], "capabilities": _CAPABILITIES}
        else:
            result = self._tools(method, params, revisions.MODERN)
        return translate.modern_result(method, result, SERVER_INFO)

    def _tools(self, method: str, params: Message, revision: str) -> Message:
        if method == "tools/list":
            return {"tools": [_fields_in_revision(revision, tool) for tool in TOOLS]}
        if method != "tools/call":
            raise Fault(codes.METHOD_NOT_FOUND, f"Method not found: {method}")
        name = text_at(params, "name")
        if name is None:
            raise Fault(codes.INVALID_PARAMS, "params.name must name a tool")
        return _fields_in_revision(
            revision, self._toolbox.execute_tool(name, load(params.get("arguments")))
        )


def is_request(message: Message) -> bool:
    return "id" in message and "result" not in message and "error" not in message


def is_slow(request: Message) -> bool:
    """Whether the answer waits for the network."""
    return text_at(members_at(request, "params"), "name") == "web_search"


def cancelled_by(message: Message) -> object:
    """The id of the request that a message cancels, if it does."""
    if text_at(message, "method") != "notifications/cancelled":
        return None
    return load(members_at(message, "params").get("requestId"))


def _fields_in_revision(revision: str, fields: Message) -> Message:
    return {key: value for key, value in fields.items() if _SINCE.get(key, "") <= revision}
