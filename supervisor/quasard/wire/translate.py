"""Says one revision's results and catalog entries in another's terms."""

from __future__ import annotations

import re
from typing import Any

from quasard.wire import codes, envelope
from quasard.wire.codec import (
    Malformed,
    Message,
    elements,
    encode,
    load,
    members,
    members_at,
    text_at,
)
from quasard.wire.envelope import error_code
from quasard.wire.revisions import ENVELOPE_KEYS, MODERN, SERVER_INFO_KEY, SUBSCRIPTION_KEY

CACHEABLE = frozenset(
    {
        "server/discover",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "resources/read",
    }
)
_CONTENT_SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}
NEWEST_CONTENT = max(_CONTENT_SINCE.values())
_NEWER_CONTENT = re.compile(rb'"(?:audio|resource_link)"')


def modern_result(method: str, result: Any, server_info: Any) -> Message:
    """A legacy result, with what the modern era requires of it."""
    fields = {"resultType": "complete", **members(result)}
    if method in CACHEABLE:
        fields.setdefault("ttlMs", 0)
        fields.setdefault("cacheScope", "private")
    if server_info is not None:
        meta = members_at(fields["_meta"]) if "_meta" in fields else {}
        fields["_meta"] = {SERVER_INFO_KEY: server_info, **meta}
    return fields


def legacy_result(result: Any) -> Message:
    """A complete modern result, without what only the modern era knows."""
    fields = dict(members(result))
    for key in ("resultType", "ttlMs", "cacheScope"):
        fields.pop(key, None)
    if "_meta" in fields:
        meta = dict(members_at(fields.pop("_meta")))
        meta.pop(SERVER_INFO_KEY, None)
        if meta:
            fields["_meta"] = meta
    structured = fields.get("structuredContent")
    if structured is not None and not encode(structured).startswith(b"{"):
        fields["structuredContent"] = {"result": structured}
    return fields


def legacy_params(params: Message, meta: Message | None) -> Message:
    """A modern request's params, without what only the modern era knows."""
    dropped = ("_meta", "inputResponses", "requestState")
    kept = {name: value for name, value in params.items() if name not in dropped}
    rest = {name: value for name, value in (meta or {}).items() if name not in ENVELOPE_KEYS}
    return kept | {"_meta": rest} if rest else kept


def input_request(method: str, params: Message) -> Message:
    """A legacy question as an entry of `inputRequests`."""
    kept = {key: value for key, value in params.items() if key not in ("elicitationId", "task")}
    return {"method": method, "params": kept}


def input_required(requests: Message, state: str | None, server_info: Any) -> Message:
    fields: Message = {"resultType": "input_required", "inputRequests": requests}
    if state is not None:
        fields["requestState"] = state
    return envelope.result(None, modern_result("", fields, server_info))


def url_elicitations(reply: Message) -> list[Message]:
    """What a legacy server's error says that the user must do before the call is sent again."""
    if error_code(reply) != codes.URL_ELICITATION_REQUIRED:
        return []
    try:
        return list(
            map(members_at, elements(members_at(reply, "error", "data").get("elicitations")))
        )
    except Malformed:
        return []


def without_subscription_id(params: Message) -> Message:
    """A notification's params, without the id of the listen that it came on."""
    meta = dict(members_at(params, "_meta"))
    if meta.pop(SUBSCRIPTION_KEY, None) is None:
        return params
    rest = {key: value for key, value in params.items() if key != "_meta"}
    return rest | {"_meta": meta} if meta else rest


def modern_error(reply: Message) -> Message:
    """A legacy error reply, with the codes that the modern era forbids replaced."""
    error = members_at(reply, "error")
    code = error_code(reply)
    if code == codes.RESOURCE_NOT_FOUND:
        return reply | {"error": error | {"code": codes.INVALID_PARAMS}}
    if code == codes.URL_ELICITATION_REQUIRED:
        return reply | {"error": error | {"code": codes.INTERNAL_ERROR}}
    return reply


def step_down(method: str, result: Any, revision: str) -> Any:
    """Replace the kinds of content that `revision` does not have with text."""
    if method not in ("tools/call", "prompts/get") or not _NEWER_CONTENT.search(encode(result)):
        return result
    try:
        fields = members(result)
        if method == "tools/call":
            blocks = elements(fields.get("content"))
            return fields | {"content": [_older_block(block, revision) for block in blocks]}
        messages = [members(message) for message in elements(fields.get("messages"))]
        return fields | {
            "messages": [
                m | {"content": _older_block(m.get("content"), revision)} for m in messages
            ]
        }
    except Malformed:
        return result


def _older_block(block: Any, revision: str) -> Any:
    fields = members(block)
    kind = text_at(fields, "type") or ""
    if _CONTENT_SINCE.get(kind, "") <= revision:
        return block
    if kind == "audio":
        text = f"[{load(fields.get('mimeType'))} audio, which MCP {revision} cannot carry]"
    else:
        parts = (text_at(fields, key) for key in ("name", "uri", "description"))
        text = "Resource: " + " - ".join(filter(None, parts))
    return {"type": "text", "text": text}


def tool_in_other_era(tool: Message, *, modern: bool) -> Message:
    fields = dict(tool)
    fields.pop("execution", None)  # The two eras' tasks cannot be translated.
    if not modern and text_at(members_at(tool, "outputSchema"), "type") != "object":
        fields.pop("outputSchema", None)
    return fields


def missing_capability(
    capabilities: dict[str, Any], revision: str, method: str, params: Message
) -> dict[str, Any] | None:
    """What a client would have to declare to be asked this; None if it has."""
    area, feature = method.partition("/")[0], None
    if area not in ("roots", "sampling", "elicitation"):
        return {"experimental": {method: {}}} if revision == MODERN else None
    if area == "sampling" and "tools" in params:
        feature = "tools"
    elif area == "elicitation":
        feature = text_at(params, "mode") or "form"
    declared = capabilities.get(area)
    # An empty `elicitation` is how clients said "forms" before there were modes.
    if isinstance(declared, dict) and (feature is None or feature in (declared or ("form",))):
        return None
    return {area: {feature: {}} if feature else {}}
