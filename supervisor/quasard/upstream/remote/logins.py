"""Where a login is kept: one private file for each URL, which all of a user's daemons share."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import AsyncIterator
from typing import Literal

import msgspec
import trio

from quasard.host import lock
from quasard.host.paths import Places, make_private, write_private

_FORMAT = 1
_EARLY_SECONDS = 30


class Client(msgspec.Struct, frozen=True):
    """Quasar's OAuth client registration at an authorization server."""

    id: str
    kind: Literal["pre_registered", "metadata_document", "dynamic"]
    method: str = "none"
    secret: str | None = None
    redirect_uri: str | None = None


class Login(msgspec.Struct, frozen=True):
    """The tokens for one server, and what is needed to refresh and revoke them."""

    client: Client
    issuer: str
    token_endpoint: str
    revocation_endpoint: str | None
    resource: str | None
    scopes: tuple[str, ...]
    access_token: str
    refresh_token: str | None
    issued_at: float
    expires_at: float | None
    # True for the client credentials grant, which needs no user and no refresh token.
    unattended: bool = False

    @property
    def renewable(self) -> bool:
        return self.unattended or self.refresh_token is not None

    @property
    def secrets(self) -> list[str]:
        return list(filter(None, (self.access_token, self.refresh_token, self.client.secret)))

    def expires_soon(self, now: float) -> bool:
        if self.expires_at is None:
            return False
        return now >= self.expires_at - min(_EARLY_SECONDS, (self.expires_at - self.issued_at) / 2)


class _Record(msgspec.Struct):
    """The content of a login's file."""

    format: int
    server: str
    login: Login


class LoginStore:
    """Owns the stored login for one URL. The URL may be a secret, so only its digest is written."""

    def __init__(self, places: Places, url: str) -> None:
        self._digest = hashlib.sha256(url.encode(errors="surrogatepass")).hexdigest()
        self._folder = os.path.join(os.path.dirname(places.state), "logins")
        self._stem = os.path.join(self._folder, self._digest[:32])
        self.path = self._stem + ".json"

    def stamp(self) -> tuple[int, int, int] | None:
        """Changes whenever the login does."""
        try:
            found = os.stat(self.path)
        except OSError:
            return None
        return found.st_ino, found.st_mtime_ns, found.st_size

    def read(self) -> Login | None:
        """None too for a file that is damaged, of a later format, or made for another URL."""
        try:
            with open(self.path, "rb") as file:
                record = msgspec.json.decode(file.read(), type=_Record)
        except (OSError, ValueError):
            return None
        return record.login if (record.format, record.server) == (_FORMAT, self._digest) else None

    def write(self, login: Login) -> None:
        make_private(self._folder)
        write_private(self.path, msgspec.json.encode(_Record(_FORMAT, self._digest, login)))

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)
        self.forget_challenge()

    @contextlib.asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Held around each change, since a refresh token may be good for one use only."""
        make_private(self._folder)
        while (held := lock.acquire(self._stem + ".lock")) is None:  # noqa: ASYNC110
            await trio.sleep(0.02)
        try:
            yield
        finally:
            held.release()

    def note_challenge(self, challenge: str) -> None:
        """Store a `WWW-Authenticate` for `quasarctl login`: some servers send it only on calls."""
        with contextlib.suppress(OSError):
            make_private(self._folder)
            write_private(self._stem + ".challenge", challenge.encode())

    def forget_challenge(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._stem + ".challenge")

    def challenge(self) -> str:
        try:
            with open(self._stem + ".challenge", encoding="utf-8", errors="replace") as file:
                return file.read()
        except OSError:
            return ""
