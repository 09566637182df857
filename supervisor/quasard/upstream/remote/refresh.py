"""Refreshes a login's access token. That takes only a form POST, so the SDK is not needed."""

from __future__ import annotations

import base64
import contextlib
import math
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
import trio
from msgspec.structs import replace

from quasard.upstream.logfile import ServerLog
from quasard.upstream.remote.errors import HttpStatusError, RemoteError, Unreachable
from quasard.upstream.remote.logins import Login, LoginStore
from quasard.upstream.remote.origin import Body, Origin, read

_ANSWER_SECONDS = 30
_ANSWER_BYTES = 256 * 1024
_PAUSE_SECONDS = 2  # After a failure, so that the calls behind it do not each try again.
_SENDABLE = re.compile(r"[ -~]*[!-~]")
_FINAL = (
    "invalid_grant", "invalid_client", "unauthorized_client", "invalid_request", "invalid_scope",
    "invalid_target", "unsupported_grant_type", "access_denied",
)  # fmt: skip


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


async def _post_form(
    login: Login, address: str, form: Mapping[str, str | None], environ: Mapping[str, str]
) -> tuple[int, dict[str, Any]]:
    """Ask the authorization server as the login's client. Returns the status and the answer."""
    client = login.client
    headers = {"accept": "application/json", "content-type": "application/x-www-form-urlencoded"}
    if client.method == "client_secret_basic":
        secret = quote(client.secret or "", safe="")
        headers["authorization"] = basic(quote(client.id, safe=""), secret)
    else:
        form = {**form, "client_id": client.id}
        if client.method == "client_secret_post":
            form["client_secret"] = client.secret
    body = Body(urlencode({name: value for name, value in form.items() if value}).encode())
    origin = await Origin.of(address, environ)
    try:
        with trio.fail_after(_ANSWER_SECONDS):
            async with origin.request("POST", headers, body) as response:
                data = await read(response, _ANSWER_BYTES)
    except trio.TooSlowError:
        raise Unreachable(f"did not answer within {_ANSWER_SECONDS} s") from None
    finally:
        await origin.close()
    with contextlib.suppress(ValueError, RecursionError):
        return response.status_code, msgspec.json.decode(data, type=dict[str, Any])
    return response.status_code, {}


async def renewed(login: Login, environ: Mapping[str, str]) -> Login:
    """The login with new tokens, or marked as not renewable. Raises RemoteError for an outage."""
    form: dict[str, str | None] = {"resource": login.resource}
    if login.unattended:
        form |= {"grant_type": "client_credentials", "scope": " ".join(login.scopes)}
    else:
        form |= {"grant_type": "refresh_token", "refresh_token": login.refresh_token}
    now = time.time()
    status, answer = await _post_form(login, login.token_endpoint, form, environ)
    token, successor = answer.get("access_token"), answer.get("refresh_token")
    if status < 300 and isinstance(token, str) and _SENDABLE.fullmatch(token):
        kept = successor if successor and isinstance(successor, str) else login.refresh_token
        expires_at = None
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
            if 0 < (seconds := float(answer["expires_in"])) < math.inf:
                expires_at = now + seconds
        return replace(
            login, access_token=token, refresh_token=kept, issued_at=now, expires_at=expires_at
        )
    # Only an OAuth error code ends a login. A firewall's 403 or a maintenance page does not.
    if status < 500 and answer.get("error") in _FINAL:
        return replace(login, refresh_token=None, unattended=False)
    raise HttpStatusError(status) if status >= 300 else RemoteError("answered with no token")


async def revoke(login: Login, environ: Mapping[str, str]) -> None:
    """Does nothing where the authorization server offers no way. Raises RemoteError."""
    if login.revocation_endpoint is not None:
        kind = "refresh_token" if login.refresh_token else "access_token"
        form = {"token": login.refresh_token or login.access_token, "token_type_hint": kind}
        status, _ = await _post_form(login, login.revocation_endpoint, form, environ)
        if status >= 300:
            raise HttpStatusError(status)


class TokenRefresher:
    """Owns the cached login for one server, and lets one refresh run at a time."""

    def __init__(self, logins: LoginStore, environ: Mapping[str, str], log: ServerLog) -> None:
        self._logins = logins
        self._environ = environ
        self._log = log
        self._login: Login | None = None
        self._stamp: object = None
        self._lock = trio.Lock()
        self._failure = ""
        self._failed_at = -math.inf

    async def token(self) -> str | None:
        """The access token to send, if someone has logged in."""
        login = self._current()
        if login is None:
            return None
        if login.renewable and login.expires_soon(time.time()):
            # If the refresh fails, send the old token, which the server may still accept.
            with contextlib.suppress(Unreachable):
                return await self.replace_token(login.access_token) or login.access_token
        return login.access_token

    async def replace_token(self, old_token: str | None) -> str | None:
        """A newer token, or None if the user must log in again. Raises Unreachable."""
        async with self._lock:
            if self._is_due(old_token) and trio.current_time() > self._failed_at + _PAUSE_SECONDS:
                try:
                    await self._refresh(old_token)
                except (RemoteError, OSError) as error:
                    said = f"the authorization server {error}"
                    self._failure = said if isinstance(error, RemoteError) else str(error)
                    self._failed_at = trio.current_time()
                else:
                    if self._is_due(old_token):  # Some servers extend the same token.
                        return old_token
            if self._is_due(old_token):
                raise Unreachable(f"could not renew its login: {self._failure}")
        login = self._current()
        return login.access_token if login and login.access_token != old_token else None

    def _is_due(self, old_token: str | None) -> bool:
        login = self._current()
        return login is not None and login.access_token == old_token and login.renewable

    async def _refresh(self, old_token: str | None) -> None:
        async with self._logins.locked():
            if not self._is_due(old_token):  # Another daemon has already refreshed it.
                return
            assert self._login is not None
            # Once asked, the server may void the old refresh token: the new one must be stored.
            with trio.CancelScope(shield=True):
                self._login = login = await renewed(self._login, self._environ)
            self._log.masker.add(login.secrets)
            try:
                self._logins.write(login)
            except OSError as error:
                self._log.event(f"has a new token that cannot be stored: {error}", "WARNING")

    def _current(self) -> Login | None:
        if (stamp := self._logins.stamp()) != self._stamp:
            self._stamp, self._login = stamp, self._logins.read()
            self._log.masker.add(self._login.secrets if self._login else ())
        return self._login
