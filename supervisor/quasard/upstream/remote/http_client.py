"""Requests to one server, with the user's headers and login. An error status raises."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import AsyncIterator, Mapping

import httpx2
import trio

from quasard.config.secrets import MIN_LENGTH
from quasard.config.spec import Remote
from quasard.upstream.logfile import ServerLog
from quasard.upstream.remote.errors import AuthRequired, HttpStatusError
from quasard.upstream.remote.logins import LoginStore
from quasard.upstream.remote.origin import Body, Origin, read
from quasard.upstream.remote.refresh import TokenRefresher, basic
from quasard.wire.codec import BOM, one_line

_REFUSAL_BYTES = 1024 * 1024
_REFUSAL_SECONDS = 5
# These headers describe the encoding on the connection, so an entry cannot set them.
_OURS = ("content-length", "transfer-encoding", "accept-encoding", "connection")


class HttpClient:
    """Owns the headers and credentials that go with every request to one server."""

    def __init__(
        self,
        origin: Origin,
        target: Remote,
        logins: LoginStore,
        environ: Mapping[str, str],
        log: ServerLog,
    ) -> None:
        self.origin = origin
        self._logins = logins
        given = {name.lower(): value for name, value in target.headers.items()}
        self._headers = {name: value for name, value in given.items() if name not in _OURS}
        if origin.url.userinfo:
            credential = basic(origin.url.username, origin.url.password)
            self._headers.setdefault("authorization", credential)
            log.masker.add([credential.removeprefix("Basic ")])
        # Some services put the key into the path, and repeat the path in their errors.
        paths = origin.url.path, origin.url.raw_path.decode()
        log.masker.add(path for path in paths if len(path) >= MIN_LENGTH)
        self._refresher = (
            None if "authorization" in self._headers else TokenRefresher(logins, environ, log)
        )
        self._remedy = f"run `quasarctl login {shlex.quote(log.name)}`"

    @contextlib.asynccontextmanager
    async def request(
        self,
        method: str,
        headers: Mapping[str, str],
        body: Body | None = None,
        url: httpx2.URL | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        """Raises RemoteError, also while the response is read."""
        body, refresher = body or Body(), self._refresher
        token = await refresher.token() if refresher else None
        for may_renew in (True, False):
            fields = {**self._headers, **headers}
            if token is not None:
                fields["authorization"] = f"Bearer {token}"
            async with self.origin.request(method, fields, body, url) as response:
                if response.is_success:
                    yield response
                    return
                challenge = response.headers.get("www-authenticate", "")
                lacks_scope = response.status_code == 403 and "insufficient_scope" in challenge
                if response.status_code != 401 and not lacks_scope:
                    raise await _refusal(response)
            body.sent = False
            newer = (
                await refresher.replace_token(token)
                if refresher and may_renew and not lacks_scope
                else None
            )
            if newer is None:
                break
            token = newer
        raise self._denial(challenge, lacks_scope=lacks_scope, logged_in=token is not None)

    def _denial(self, challenge: str, *, lacks_scope: bool, logged_in: bool) -> AuthRequired:
        if self._refresher is None:
            status = 403 if lacks_scope else 401
            text = f"refused the credentials in its entry (HTTP {status}); correct them in the file"
            return AuthRequired(text, ends_link=not lacks_scope)
        self._logins.note_challenge(challenge)
        if lacks_scope:
            return AuthRequired(f"needs a login that allows more: {self._remedy}", ends_link=False)
        if logged_in:
            return AuthRequired(f"no longer accepts its login: {self._remedy}", ends_link=True)
        remedy = self._remedy + (", or correct its headers" if self._headers else "")
        return AuthRequired(f"needs a login: {remedy}", ends_link=False)


async def _refusal(response: httpx2.Response) -> HttpStatusError:
    data = b""
    with trio.move_on_after(_REFUSAL_SECONDS), contextlib.suppress(httpx2.RequestError):
        data = body_as_line(await read(response, _REFUSAL_BYTES))
    wait = response.headers.get("retry-after", "")
    return HttpStatusError(response.status_code, data, float(wait) if wait.isdecimal() else 0)


def body_as_line(body: bytes) -> bytes:
    """Payloads reach agents unparsed, one message to a line, so no line break may stay in one."""
    return one_line(body.removeprefix(BOM)).strip()
