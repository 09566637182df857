"""Requests to one server, with the user's headers and login. Only a success is a response."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import AsyncIterator, Mapping

import httpx2
import trio

from quasard.config.secrets import MIN_LENGTH
from quasard.config.spec import Remote
from quasard.upstream.logfile import ServerLog
from quasard.upstream.remote.logins import Vault
from quasard.upstream.remote.origin import Body, Origin, read
from quasard.upstream.remote.refresh import Bearer, basic
from quasard.upstream.remote.trouble import Denied, Refused
from quasard.wire.codec import BOM, one_line

_REFUSAL_BYTES = 1024 * 1024
_REFUSAL_SECONDS = 5
# These describe the bytes on the connection, which are not the user's to describe.
_OURS = ("content-length", "transfer-encoding", "accept-encoding", "connection")


class Web:
    def __init__(
        self,
        origin: Origin,
        target: Remote,
        vault: Vault,
        environ: Mapping[str, str],
        log: ServerLog,
    ) -> None:
        self.origin = origin
        self._vault = vault
        given = {name.lower(): value for name, value in target.headers.items()}
        self._headers = {name: value for name, value in given.items() if name not in _OURS}
        if origin.url.userinfo:
            credential = basic(origin.url.username, origin.url.password)
            self._headers.setdefault("authorization", credential)
            log.masker.add([credential.removeprefix("Basic ")])
        # Some services put the key into the path, and repeat the path in their errors.
        paths = origin.url.path, origin.url.raw_path.decode()
        log.masker.add(path for path in paths if len(path) >= MIN_LENGTH)
        self._bearer = None if "authorization" in self._headers else Bearer(vault, environ, log)
        self._remedy = f"run `quasarctl login {shlex.quote(log.name)}`"

    @contextlib.asynccontextmanager
    async def request(
        self,
        method: str,
        headers: Mapping[str, str],
        body: Body | None = None,
        url: httpx2.URL | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        """Raises a Trouble, also while the response is read."""
        body, bearer = body or Body(), self._bearer
        token = await bearer.token() if bearer else None
        for may_renew in (True, False):
            fields = {**self._headers, **headers}
            if token is not None:
                fields["authorization"] = f"Bearer {token}"
            async with self.origin.request(method, fields, body, url) as response:
                if response.is_success:
                    yield response
                    return
                challenge = response.headers.get("www-authenticate", "")
                narrow = response.status_code == 403 and "insufficient_scope" in challenge
                if response.status_code != 401 and not narrow:
                    raise await _refusal(response)
            body.sent = False
            newer = await bearer.instead_of(token) if bearer and may_renew and not narrow else None
            if newer is None:
                break
            token = newer
        raise self._denial(challenge, narrow=narrow, logged_in=token is not None)

    def _denial(self, challenge: str, *, narrow: bool, logged_in: bool) -> Denied:
        if self._bearer is None:
            status = 403 if narrow else 401
            text = f"refused the credentials in its entry (HTTP {status}); correct them in the file"
            return Denied(text, wholly=not narrow)
        self._vault.note_challenge(challenge)
        if narrow:
            return Denied(f"needs a login that allows more: {self._remedy}", wholly=False)
        if logged_in:
            return Denied(f"no longer accepts its login: {self._remedy}", wholly=True)
        remedy = self._remedy + (", or correct its headers" if self._headers else "")
        return Denied(f"needs a login: {remedy}", wholly=False)


async def _refusal(response: httpx2.Response) -> Refused:
    data = b""
    with trio.move_on_after(_REFUSAL_SECONDS), contextlib.suppress(httpx2.RequestError):
        data = body_as_line(await read(response, _REFUSAL_BYTES))
    wait = response.headers.get("retry-after", "")
    return Refused(response.status_code, data, float(wait) if wait.isdecimal() else 0)


def body_as_line(body: bytes) -> bytes:
    """Payloads reach agents unparsed, one message to a line, so no line break may stay in one."""
    return one_line(body.removeprefix(BOM)).strip()
