"""Opens a link to a server at a URL."""

from __future__ import annotations

from collections.abc import Mapping

import trio

from quasard.config.spec import Remote
from quasard.host.paths import Places
from quasard.upstream.logfile import ServerLog
from quasard.upstream.ports import Connection, Settings, StartError
from quasard.upstream.remote.connection import HttpConnection
from quasard.upstream.remote.errors import RemoteError
from quasard.upstream.remote.http_client import HttpClient
from quasard.upstream.remote.logins import LoginStore
from quasard.upstream.remote.origin import Origin
from quasard.wire.tap import Tap


async def dial(
    nursery: trio.Nursery,
    target: Remote,
    *,
    environ: Mapping[str, str],
    places: Places,
    settings: Settings,
    log: ServerLog,
    tap: Tap,
) -> Connection:
    """Nothing is sent until the link is used. `environ` names the proxy and the certificates."""
    try:
        origin = await Origin.of(target.url, environ)
    except RemoteError as failure:
        raise StartError(str(failure)) from None
    http = HttpClient(origin, target, LoginStore(places, target.url), environ, log)
    connection: Connection = await nursery.start(
        HttpConnection.run, http, target.transport, settings, log, tap
    )
    return connection
