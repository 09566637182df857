"""Where each of a server's notifications goes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from quasard.routing.logs import RANK
from quasard.wire.codec import Message, encode, members_at, text_at
from quasard.wire.description import KINDS
from quasard.wire.link import upstream_id

if TYPE_CHECKING:
    from quasard.routing.call import Call
    from quasard.routing.instance import Instance
    from quasard.routing.session import Session

_CHANGED = {kind.changed: [k for k in KINDS if k.changed == kind.changed] for kind in KINDS}


def route(instance: Instance, method: str, message: Message, during: int | None) -> None:
    params = members_at(message.get("params"))
    if method == "notifications/progress":
        _progress(instance, message, params)
    elif method == "notifications/message":
        _log(instance, message, params, during)
    elif method in _CHANGED:
        for kind in _CHANGED[method]:
            instance.relist(kind, announced=True)
    elif method == "notifications/resources/updated":
        instance.server.watches.updated(instance, message)
    elif method in ("notifications/tasks/status", "notifications/tasks"):
        instance.tasks.status_changed(message)
    elif instance.questions is None or instance.subscribed is None:
        return
    elif method == "notifications/subscriptions/acknowledged":
        instance.subscribed.acknowledged(params)
    elif method == "notifications/cancelled":
        instance.questions.cancelled(params.get("requestId"))
        instance.subscribed.ended(upstream_id(params.get("requestId")))
    elif method == "notifications/elicitation/complete":
        session = instance.questions.elicitations.pop(text_at(params, "elicitationId") or "", None)
        if session is not None:
            session.notify(message)
    else:
        session, call = _sole_candidate(instance, params, during)
        if session is not None and session.view.name is not None:
            _send(session, call, message)


def _progress(instance: Instance, message: Message, params: Message) -> None:
    token = upstream_id(params.get("progressToken")) or 0
    call = instance.calls.get(token)
    if call is None and token in instance.tasks.running:
        call = instance.tasks.running[token].call
    if call is not None and call.token is not None:
        params["progressToken"] = call.token
        message["params"] = params
        _send(call.session, None if call.done else call, message)


def _log(instance: Instance, message: Message, params: Message, during: int | None) -> None:
    level = text_at(params, "level") or "info"
    session, call = _sole_candidate(instance, params, during)
    if session is not None and (session.initialized or session.modern):
        wanted: str | None = session.log_level or "debug"
        if session.modern:
            wanted = call.log_level if call else None
        if wanted is not None:
            if RANK.get(level, 0) >= RANK[wanted]:
                _send(session, call, message)
            return
    text = text_at(params, "data") or encode(params.get("data")).decode(errors="replace")
    instance.world.log(instance.server.name, f"[{level}] {text}")


def _sole_candidate(
    instance: Instance, params: Message, during: int | None
) -> tuple[Session | None, Call | None]:
    owner = instance.tasks.related_owner(params)
    if owner is not None:
        return owner, None
    carrier = None
    for call in instance.suspects(during):
        if owner is not None and call.session is not owner:
            return None, None
        owner = call.session
        if call.key and not call.done and (carrier is None or call.log_level):
            carrier = call
    return owner or instance.owner, carrier


def _send(session: Session, call: Call | None, message: Message) -> None:
    if not session.modern:
        session.notify(message, call.key if call else None)
    elif call is not None and call.parking is None:
        session.peer.send(message, call.key)
