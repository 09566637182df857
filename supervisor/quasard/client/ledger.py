"""What the bridge must know of a conversation to carry it over to another daemon. No I/O.

While all is well it reads only the ends of each line. Parsing waits until the daemon has gone.
"""

from __future__ import annotations

import json

from quasard.wire import codes
from quasard.wire.framing import message_line
from quasard.wire.skim import skim

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OWN = b'"quasar-bridge-'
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
    """False if `Ledger.from_daemon` is sure to show the agent all of these."""
    return _OWN in lines or _ACKNOWLEDGED in lines or _NOT_RUN_TEXT in lines


class Ledger:
    def __init__(self) -> None:
        # Requests without a reply, by id: the method and the line.
        self.open: dict[bytes, tuple[bytes, bytes]] = {}
        self.unsent: set[bytes] = set()  # Those that no daemon has, and the next is to get.
        self._questions: set[bytes] = set()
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
                return self._expect(None, b"", line)
            return [key for message, text in messages for key in self._note(message, text)]
        key = identifier if identifier.isdigit() else _respelled(identifier)
        if method is None:
            self._questions.discard(key)
            return []
        self.open.setdefault(key, (method, line))
        return [key]

    def _note(self, message: dict[str, Any], line: bytes) -> list[bytes]:
        method = str(message.get("method", "")).encode(errors="replace")
        if "id" in message and method:
            return self._expect(message["id"], method, line)
        if "id" in message:
            self._questions.discard(_key(message["id"]))
        elif method == b"notifications/initialized":
            self._initialized = line
        elif method == _CANCELLED:
            self._close(_key(_params(message).get("requestId")))
        return []

    def _expect(self, identifier: Any, method: bytes, line: bytes) -> list[bytes]:
        # A line with no good id is refused under a null one.
        key = _key(identifier if type(identifier) in (int, float, str) else None)
        self.open.setdefault(key, (b"" if key == b"null" else method, line))
        return [key]

    def from_daemon(self, line: bytes) -> bool:
        """Note a line on its way to the agent. False if the agent is not to see it."""
        identifier, method, outcome = skim(line, line)
        if method == b"notifications/progress":
            return True
        if identifier is not None and outcome == b'"result"':
            key = identifier if identifier.isdigit() else _respelled(identifier)
            return self._answered(key, line, failed=False)
        shown = True
        for message, _ in _parse(line):
            shown = self._note_from_daemon(message, line, alone=line.startswith(b"{"))
        return shown

    def _note_from_daemon(self, message: dict[str, Any], line: bytes, *, alone: bool) -> bool:
        method = str(message.get("method", "")).encode(errors="replace")
        key, error = _key(message.get("id")), message.get("error")
        if not method:
            if error == _NOT_RUN and alone and key in self.open:
                self.unsent.add(key)
                return False
            return self._answered(key, line, failed=error is not None)
        if "id" in message:
            self._questions.add(key)
        elif method == _CANCELLED:
            self._questions.discard(_key(_params(message).get("requestId")))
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
            return not key.startswith(_OWN)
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
        """What the agent must hear: one error for each call that may have run."""
        text = (
            "Quasar stopped with this call open, so its outcome is unknown; it was not sent again"
        )
        said = [
            message_line({"method": _CANCELLED.decode(), "params": {"requestId": _load(key)}})
            for key in self._questions
        ]
        self._questions.clear()
        for key, (method, _) in list(self.open.items()):
            if method in _REPEATABLE:
                self.unsent.add(key)
            elif key not in self.unsent:
                said.append(self._fail(key, codes.OUTCOME_UNKNOWN, text))
        return b"".join(said)

    def no_daemon(self, reason: str) -> bytes:
        """Errors for the requests that were waiting for one. Listens go on waiting."""
        keys = [key for key, (method, _) in self.open.items() if method != _LISTEN]
        return b"".join(self._fail(key, codes.UNAVAILABLE, reason) for key in keys)

    def _fail(self, key: bytes, code: int, text: str) -> bytes:
        self._close(key)
        error = json.dumps({"code": code, "message": text}).encode()
        return b'{"jsonrpc":"2.0","id":%s,"error":%s}\n' % (key, error)

    def restore(self) -> bytes:
        """What brings a new daemon to where the last one was."""
        settings = sorted(self._settings.values(), key=lambda each: each["method"] != "initialize")
        lines = [
            message_line(each | {"id": f"quasar-bridge-{n}"}) for n, each in enumerate(settings)
        ]
        for key, (method, line) in self.open.items():
            if method == b"initialize" and key in self.unsent:  # Others may be answered before it.
                self.unsent.remove(key)
                lines.insert(0, line)
        if self._initialized is not None and lines:
            lines.insert(1, self._initialized)
        return b"".join(lines)

    def resend(self) -> bytes:
        lines = [line for key, (_, line) in self.open.items() if key in self.unsent]
        self.unsent.clear()
        return b"".join(lines)

    def news(self) -> bytes:
        """The lists may have changed while no daemon could say so."""
        said = []
        for area in ("tools", "prompts", "resources"):
            changed: dict[str, Any] = {"method": f"notifications/{area}/list_changed"}
            if self._initialized is not None and area in self._capabilities:
                said.append(message_line(changed))
            for key in self._acknowledged & self.open.keys():
                for listen, _ in _parse(self.open[key][1]):
                    wanted = _params(listen).get("notifications")
                    if isinstance(wanted, dict) and wanted.get(f"{area}ListChanged"):
                        meta = {"io.modelcontextprotocol/subscriptionId": listen["id"]}
                        said.append(message_line(changed | {"params": {"_meta": meta}}))
        return b"".join(said)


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
    """One spelling for each id, since a cancel or an error may not spell it as its request did."""
    return json.dumps(identifier, ensure_ascii=False).encode(errors="backslashreplace")


def _respelled(identifier: bytes) -> bytes:
    plain = identifier.startswith(b'"') and identifier.isascii() and b"\\" not in identifier
    return identifier if plain else _key(_load(identifier))
