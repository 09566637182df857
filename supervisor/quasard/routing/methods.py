"""The requests that the daemon answers itself, or must look into before it passes them on."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from quasard.routing import logs, subscriptions, tasks
from quasard.routing.listen import Listen
from quasard.wire import codes, revisions
from quasard.wire.codec import load, text_at
from quasard.wire.description import KINDS, Kind
from quasard.wire.envelope import Fault

if TYPE_CHECKING:
    from quasard.routing.call import Call


def _initialize(call: Call) -> None:
    session, params = call.session, call.params
    capabilities = load(params.get("capabilities"))
    session.introduce(
        revisions.negotiate(load(params.get("protocolVersion"))),
        capabilities if isinstance(capabilities, dict) else {},
        params.get("clientInfo"),
    )

    def answer() -> None:
        view = session.view
        opening = view.opening()
        call.succeed(
            {"protocolVersion": session.revision, **opening, "serverInfo": view.server_info()}
        )

    session.view.initialize(call, answer)


def _discover(call: Call) -> None:
    call.succeed({"supportedVersions": [revisions.MODERN], **call.session.view.opening()})


def _set_level(call: Call) -> None:
    session, level = call.session, text_at(call.params, "level")
    if level not in revisions.LOG_LEVELS:
        raise Fault(codes.INVALID_PARAMS, "level must be one of " + ", ".join(revisions.LOG_LEVELS))
    session.log_level = level
    for instance in session.seats.values():
        logs.raise_level(instance, level)
    call.succeed({})


def _subscribe(call: Call) -> None:
    shown = text_at(call.params, "uri")
    call.session.view.with_resource(
        call,
        shown,
        lambda server, uri: subscriptions.subscribe(
            call, server, uri, (shown or "").removesuffix(uri)
        ),
    )


def _list(kind: Kind, call: Call) -> None:
    call.session.view.list_entries(call, kind)


_Handlers = dict[str, Callable[["Call"], object]]

_BOTH: _Handlers = {
    **{kind.method: partial(_list, kind) for kind in KINDS},
    "tasks/get": tasks.forward,
    "tasks/cancel": tasks.forward,
}
LEGACY: _Handlers = _BOTH | {
    "initialize": _initialize,
    "ping": lambda call: call.succeed({}),
    "logging/setLevel": _set_level,
    "resources/subscribe": _subscribe,
    "resources/unsubscribe": subscriptions.unsubscribe,
    "tasks/list": tasks.list_tasks,
    "tasks/result": tasks.forward,
}
MODERN: _Handlers = _BOTH | {
    "server/discover": _discover,
    "subscriptions/listen": Listen,
    "tasks/update": tasks.forward,
}
