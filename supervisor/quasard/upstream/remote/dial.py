"""Opens a link to a server at a URL."""

from __future__ import annotations

from collections.abc import Mapping

import trio

from quasard.config.spec import Remote
from quasard.host.paths import Places
from quasard.upstream.logfile import ServerLog
from quasard.upstream.ports import Connection, Settings, StartError
from quasard.upstream.remote.connection import HttpConnection
from quasard.upstream.remote.logins import Vault
from quasard.upstream.remote.origin import Origin
from quasard.upstream.remote.trouble import Trouble
from quasard.upstream.remote.web import Web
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
    except Trouble as trouble:
        raise StartError(str(trouble)) from None
    web = Web(origin, target, Vault(places, target.url), environ, log)
    connection: Connection = await nursery.start(
        HttpConnection.run, web, target.transport, settings, log, tap
    )
    return connection
