"""What the bridge must remember to resume an agent's session on a new daemon. No I/O.

For ordinary calls it reads only the ends of each line. Parsing waits until the daemon has gone.
"""

from __future__ import annotations

import json

from quasard.wire import codes
from quasard.wire.framing import message_line
from quasard.wire.skim import skim

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_BRIDGE_ID_PREFIX = b'"quasar-bridge-'
# The code alone is not enough: any server may use the same number, after running the call.
_NOT_RUN = {"code": codes.SHUTTING_DOWN, "message": codes.SHUTTING_DOWN_TEXT}
_NOT_RUN_TEXT = codes.SHUTTING_DOWN_TEXT.encode()
_BLANK = b" \t\r\n\v\f\xef\xbb\xbf"
_LISTEN = b"subscriptions/listen"
_ACKNOWLEDGED = b"notifications/subscriptions/acknowledged"
_CANCELLED = b"notifications/cancelled"
_SETTINGS = frozenset(
    {b"initialize", b"logging/setLevel", b"resources/subscribe", b"resources/unsubscribe"}
)
# The daemon answers these itself, or they change nothing, so asking twice does no harm.
_REPEATABLE = _SETTINGS | {
    b"ping",
    b"server/discover",
    b"tools/list",
    b"prompts/list",
    b"resources/list",
    b"resources/templates/list",
    _LISTEN,
}


def may_hide(lines: bytes) -> bool:
    """False if `ReplayState.from_daemon` is sure to pass all of these lines to the agent."""
    return _BRIDGE_ID_PREFIX in lines or _ACKNOWLEDGED in lines or _NOT_RUN_TEXT in lines


class ReplayState:
    """Owns one session's open requests in both directions, its handshake and its subscriptions."""

    def __init__(self) -> None:
        # Requests without a reply, by id: the method and the line.
        self.open: dict[bytes, tuple[bytes, bytes]] = {}
        self.unsent: set[bytes] = set()  # The open requests that the next daemon must be sent.
        self.at_risk: set[str] = set()  # The servers whose private process has the agent's state.
        self._server_requests: set[bytes] = set()
        self._settings: dict[str, dict[str, Any]] = {}
        self._capabilities: dict[str, Any] = {}
        self._initialized: bytes | None = None
        self._acknowledged: set[bytes] = set()

    def from_agent(self, line: bytes) -> list[bytes]:
        """Note a line on its way to the daemon. Returns the ids of the requests in it."""
        identifier, method, outcome = skim(line, line)
        if identifier is None or not (method or outcome):
            messages = _parse(line)
            if not messages and identifier is None and line.strip(_BLANK):
                return self._open_request(None, b"", line)
            return [
                key for message, text in messages for key in self._from_agent_parsed(message, text)
            ]
        key = identifier if identifier.isdigit() else _normalized_key(identifier)
        if method is None:
            self._server_requests.discard(key)
            return []
        self.open.setdefault(key, (method, line))
        return [key]

    def _from_agent_parsed(self, message: dict[str, Any], line: bytes) -> list[bytes]:
        method = str(message.get("method", "")).encode(errors="replace")
        if "id" in message and method:
            return self._open_request(message["id"], method, line)
        if "id" in message:
            self._server_requests.discard(_key(message["id"]))
        elif method == b"notifications/initialized":
            self._initialized = line
        elif method == _CANCELLED:
            self._close(_key(_params(message).get("requestId")))
        return []

    def _open_request(self, identifier: Any, method: bytes, line: bytes) -> list[bytes]:
        # The daemon answers a line without a valid id with an error whose id is null.
        key = _key(identifier if type(identifier) in (int, float, str) else None)
        self.open.setdefault(key, (b"" if key == b"null" else method, line))
        return [key]

    def from_daemon(self, line: bytes) -> bool:
        """Note a line on its way to the agent. False if the agent is not to see it."""
        identifier, method, outcome = skim(line, line)
        if method == b"notifications/progress":
            return True
        if identifier is not None and outcome == b'"result"':
            key = identifier if identifier.isdigit() else _normalized_key(identifier)
            return self._answered(key, line, failed=False)
        shown = True
        for message, _ in _parse(line):
            shown = self._from_daemon_parsed(message, line, alone=line.startswith(b"{"))
        return shown

    def _from_daemon_parsed(self, message: dict[str, Any], line: bytes, *, alone: bool) -> bool:
        method = str(message.get("method", "")).encode(errors="replace")
        key, error = _key(message.get("id")), message.get("error")
        if not method:
            if error == _NOT_RUN and alone and key in self.open:
                self.unsent.add(key)
                return False
            return self._answered(key, line, failed=error is not None)
        if "id" in message:
            self._server_requests.add(key)
        elif method == codes.BRIDGE_STATE.encode():
            params = _params(message)
            note = self.at_risk.add if params.get("at_risk") else self.at_risk.discard
            note(str(params.get("server")))
            return False
        elif method == _CANCELLED:
            self._server_requests.discard(_key(_params(message).get("requestId")))
        elif method == _ACKNOWLEDGED:
            meta = _params(message).get("_meta", {})
            key = _key(meta.get("io.modelcontextprotocol/subscriptionId"))
            if key in self._acknowledged or key not in self.open:
                return False
            self._acknowledged.add(key)
        return True

    def _answered(self, key: bytes, line: bytes, *, failed: bool) -> bool:
        request = self.open.pop(key, None)
        if request is None:
            return not key.startswith(_BRIDGE_ID_PREFIX)
        if request[0] in _SETTINGS and not failed:
            for message, _ in _parse(request[1]):
                self._keep_setting(message, line)
        elif self._acknowledged:
            self._acknowledged.discard(key)
        return True

    def _keep_setting(self, request: dict[str, Any], reply: bytes) -> None:
        method, params = request["method"], _params(request)
        if method == "resources/unsubscribe":
            self._settings.pop(f"resources/subscribe {params.get('uri')}", None)
            return
        self._settings[f"{method} {params.get('uri')}"] = request
        if method == "initialize":
            for message, _ in _parse(reply):
                self._capabilities = message.get("result", {}).get("capabilities", {})

    def _close(self, key: bytes) -> None:
        self.unsent.discard(key)
        self._acknowledged.discard(key)
        self.open.pop(key, None)

    @property
    def expects_answers(self) -> bool:
        return any(method != _LISTEN for method, _ in list(self.open.values()))

    @property
    def subscribed(self) -> bool:
        watching = any(name.startswith("resources/") for name in self._settings)
        return watching or any(method == _LISTEN for method, _ in list(self.open.values()))

    def daemon_gone(self) -> bytes:
        """Lines for the agent: an error for each call that may have run, and cancellations."""
        text = (
            "Quasar stopped with this call open, so its outcome is unknown; it was not sent again"
        )
        lines = [
            message_line({"method": _CANCELLED.decode(), "params": {"requestId": _load(key)}})
            for key in self._server_requests
        ]
        self._server_requests.clear()
        for key, (method, _) in list(self.open.items()):
            if method in _REPEATABLE:
                self.unsent.add(key)
            elif key not in self.unsent:
                told = "".join(f". {name} {codes.STATE_LOST_TEXT}" for name in sorted(self.at_risk))
                self.at_risk.clear()
                lines.append(self._fail(key, codes.OUTCOME_UNKNOWN, text + told))
        return b"".join(lines)

    def no_daemon(self, reason: str) -> bytes:
        """Errors for the requests that await a daemon. `subscriptions/listen` keeps waiting."""
        keys = [key for key, (method, _) in self.open.items() if method != _LISTEN]
        return b"".join(self._fail(key, codes.UNAVAILABLE, reason) for key in keys)

    def _fail(self, key: bytes, code: int, text: str) -> bytes:
        self._close(key)
        error = json.dumps({"code": code, "message": text}).encode()
        return b'{"jsonrpc":"2.0","id":%s,"error":%s}\n' % (key, error)

    def restore(self) -> bytes:
        """The lines that repeat the handshake, log level and subscriptions for a new daemon."""
        settings = sorted(self._settings.values(), key=lambda each: each["method"] != "initialize")
        lines = [
            message_line(each | {"id": f"quasar-bridge-{n}"}) for n, each in enumerate(settings)
        ]
        for key, (method, line) in self.open.items():
            # The daemon may have answered other requests before `initialize`.
            if method == b"initialize" and key in self.unsent:
                self.unsent.remove(key)
                lines.insert(0, line)
        if self._initialized is not None and lines:
            lines.insert(1, self._initialized)
        return b"".join(lines)

    def resend(self) -> bytes:
        lines = [line for key, (_, line) in self.open.items() if key in self.unsent]
        self.unsent.clear()
        return b"".join(lines)

    def list_changed_notifications(self) -> bytes:
        """Lines for the agent, since any list may have changed while no daemon was running."""
        lines = []
        for area in ("tools", "prompts", "resources"):
            changed: dict[str, Any] = {"method": f"notifications/{area}/list_changed"}
            if self._initialized is not None and area in self._capabilities:
                lines.append(message_line(changed))
            for key in self._acknowledged & self.open.keys():
                for listen, _ in _parse(self.open[key][1]):
                    wanted = _params(listen).get("notifications")
                    if isinstance(wanted, dict) and wanted.get(f"{area}ListChanged"):
                        meta = {"io.modelcontextprotocol/subscriptionId": listen["id"]}
                        lines.append(message_line(changed | {"params": {"_meta": meta}}))
        return b"".join(lines)


def _load(text: bytes) -> Any:
    try:
        return json.loads(text.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return None


def _parse(line: bytes) -> list[tuple[dict[str, Any], bytes]]:
    """The messages in a line, each with a line of its own. A batch has several."""
    value = _load(line)
    if isinstance(value, list):
        return [(each, message_line(each)) for each in value if isinstance(each, dict)]
    return [(value, line)] if isinstance(value, dict) else []


def _params(message: dict[str, Any]) -> dict[str, Any]:
    params = message.get("params")
    return params if isinstance(params, dict) else {}


def _key(identifier: Any) -> bytes:
    """An id in canonical form, since a cancellation or a reply may encode it differently."""
    return json.dumps(identifier, ensure_ascii=False).encode(errors="backslashreplace")


def _normalized_key(identifier: bytes) -> bytes:
    plain = identifier.startswith(b'"') and identifier.isascii() and b"\\" not in identifier
    return identifier if plain else _key(_load(identifier))
