"""The ways in which an HTTP request fails. Each text is written to follow the server's name.

No text holds a URL, a host or a header's value, since any of them may be a secret.
"""

from __future__ import annotations

import os
import socket
import ssl
from collections.abc import Iterator
from http.client import responses

import httpx2

from quasard.wire.codec import Message, members_at, text_at


class RemoteError(Exception):
    """A request to a remote server failed."""

    retry_after: float = 0


class Unreachable(RemoteError):
    """The request was not sent."""


class BrokenResponse(RemoteError):
    """The request was sent, and no proper answer came."""


class SessionExpired(RemoteError):
    """The server did not run the request, because it no longer knows the session."""

    def __init__(self) -> None:
        super().__init__("ended its session")


class AuthRequired(RemoteError):
    """The server did not run the request, because it needs credentials from the user."""

    def __init__(self, text: str, *, ends_link: bool) -> None:
        super().__init__(text)
        self.ends_link = ends_link  # False where other requests may still be allowed.


class HttpStatusError(RemoteError):
    """A response whose status is not a success."""

    def __init__(self, status: int, body: bytes = b"", retry_after: float = 0) -> None:
        self.status = status
        self.body = body
        self.retry_after = retry_after
        reply = members_at(body)
        error = members_at(reply, "error")
        said = text_at(error, "message")
        # Any other body is left out: error pages repeat the URL.
        self.reply: Message | None = reply if said is not None and "code" in error else None
        text = f"answered HTTP {status} {responses.get(status, '')}".rstrip()
        super().__init__(f"{text}: {said}" if said else text)

    @property
    def outage(self) -> bool:
        """Whether the status means that the server is unavailable, whatever the request."""
        return self.status in (408, 429, 502, 503, 504) or self.status > 511


def status_of(failure: RemoteError) -> int:
    return failure.status if isinstance(failure, HttpStatusError) else 0


def is_final(failure: RemoteError) -> bool:
    """Whether it is useless to request the same stream again."""
    if isinstance(failure, HttpStatusError):
        # 409: the server has not yet noticed that the previous stream is closed.
        return failure.status not in (409, 500) and not failure.outage
    return isinstance(failure, AuthRequired)


def explain(error: BaseException) -> str:
    """Why the network failed, without the addresses that the libraries put into their texts."""
    if isinstance(error, httpx2.ProxyError):
        return "the proxy refused the connection"
    if isinstance(error, httpx2.TimeoutException):
        return "timed out"
    if isinstance(error, httpx2.DecodingError):
        return "its compressed answer is damaged"
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            why = cause.verify_message.partition(",")[0]  # The host's name follows the comma.
            return f"its certificate is not trusted ({why}); SSL_CERT_FILE names a private CA"
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed ({getattr(cause, 'reason', None) or 'closed early'})"
        if isinstance(cause, socket.gaierror):
            return f"the name could not be looked up ({cause.strerror})"
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno).lower()
    return "the connection was closed, or did not speak HTTP"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__
