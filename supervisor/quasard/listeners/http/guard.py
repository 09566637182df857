"""Who may use the listener: the checks of Host, Origin and token, made before a body is read."""

from __future__ import annotations

import ipaddress
import re
from functools import lru_cache
from hmac import compare_digest

from quasard.config.spec import Http
from quasard.host.loopback import is_loopback
from quasard.listeners.http.requests import Refusal, Request

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?", re.ASCII)
_CHALLENGE = b'www-authenticate: Bearer realm="Quasar"\r\n'
_CORS = (
    b"access-control-allow-origin: %s\r\n"
    b"access-control-expose-headers: mcp-session-id, www-authenticate\r\n"
    b"vary: origin\r\n"
)


class Guard:
    """Owns the listener's allowed hosts and origins, and its token."""

    def __init__(self, settings: Http, token: str | None, *, exposed: bool) -> None:
        """`exposed` says that the listener is bound to more than loopback."""
        self._hosts = {host.lower() for host in (settings.host, *settings.allowed_hosts)}
        self._origins = {origin.lower().removesuffix("/") for origin in settings.allowed_origins}
        self._token = None if token is None else token.encode(errors="replace")
        self._exposed = exposed
        self._is_allowed_host = lru_cache(maxsize=16)(self._check_host)

    def check_place(self, request: Request) -> None:
        """Check Host and Origin. This keeps web pages out, even those that use DNS rebinding."""
        if not self._is_allowed_host(request.headers.get("host", "")):
            text = "the Host header does not name this machine; see quasar.http.allowedHosts"
            raise Refusal(403, text)
        origin = request.headers.get("origin")
        if origin is None:
            return
        if origin.lower() in self._origins:
            request.reply_headers = _CORS % origin.encode("latin-1")
            return
        scheme, _, authority = origin.lower().partition("://")
        if scheme not in ("http", "https") or not is_loopback(_host(authority)):
            raise Refusal(403, "this Origin is not allowed; see quasar.http.allowedOrigins")

    def check_token(self, request: Request) -> None:
        if self._token is None:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        matches = compare_digest(given.lstrip(" ").encode("latin-1"), self._token)
        if not matches or scheme.lower() != "bearer":
            problem = "the token is wrong" if scheme else "a token is needed"
            text = f'{problem}: send "Authorization: Bearer TOKEN" with that of `quasarctl url`'
            raise Refusal(401, text, headers=_CHALLENGE)

    def _check_host(self, header: str) -> bool:
        host = _host(header.lower())
        if is_loopback(host) or (host and not self._hosts.isdisjoint((host, header.lower()))):
            return True
        # DNS rebinding needs a name, so any IP address is safe.
        return self._exposed and _address(host) is not None


@lru_cache(maxsize=16)
def names_loopback_port(header: str, port: int) -> bool:
    """Whether a Host header is that of a client that dialled this port of its own machine."""
    has_port = header.endswith(f":{port}") or (port == 80 and ":" not in header.split("]")[-1])
    host = _host(header.lower())
    return has_port and (is_loopback(host) or host in ("0.0.0.0", "::"))


def _host(authority: str) -> str:
    found = _AUTHORITY.fullmatch(authority)
    return (found[1] or found[2]) if found else ""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
