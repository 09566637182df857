"""Makes transports that use the proxy and the certificate authorities of the user's environment.

httpx2 would read the daemon's own environment, which under a service or an agent is nearly empty.
"""

from __future__ import annotations

import contextlib
import functools
import ipaddress
import socket
import ssl
from collections.abc import Callable, Mapping
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpx2

from quasard.upstream.remote.errors import Unreachable

# Node and uvicorn close a connection after 5 idle seconds, and a call that meets the close is lost.
IDLE_SECONDS = 4
# Calls have no deadline, so only the system can notice that the other end of one has vanished.
_KEEPALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), seconds)
    for name, seconds in {"TCP_KEEPIDLE": 45, "TCP_KEEPALIVE": 45, "TCP_KEEPINTVL": 10}.items()
    if hasattr(socket, name)
]
_AUTHORITIES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")

Transports = Callable[[], httpx2.AsyncHTTPTransport]


def transports(url: httpx2.URL, environ: Mapping[str, str]) -> Transports:
    """Makes transports that reach the origin of `url`. Blocks while certificates are read."""
    address = proxy_for(url, environ)
    secure = url.scheme == "https" or (address or "").startswith("https:")
    trust = _trust(*map(environ.get, _AUTHORITIES)) if secure else _unused_trust()
    try:
        proxy = None
        if address is not None:
            proxy = httpx2.Proxy(address, ssl_context=trust if address[:6] == "https:" else None)
        make = functools.partial(
            httpx2.AsyncHTTPTransport,
            verify=trust,
            proxy=proxy,
            limits=httpx2.Limits(keepalive_expiry=IDLE_SECONDS),
            socket_options=_KEEPALIVE,
        )
        make()
    except (ValueError, httpx2.InvalidURL):
        raise Unreachable("could not be reached: the proxy's address is not a URL") from None
    except ImportError:
        raise Unreachable("could not be reached: a SOCKS proxy needs the package socksio") from None
    return make


def proxy_for(url: httpx2.URL, environ: Mapping[str, str]) -> str | None:
    def setting(name: str) -> str:
        return (environ.get(name) or environ.get(name.upper(), "")).strip()

    address = setting(f"{url.scheme}_proxy") or setting("all_proxy")
    exempt = ["localhost", "127.0.0.0/8", "::1", *setting("no_proxy").replace(",", " ").split()]
    if not address or any(_covers(pattern, url) for pattern in exempt):
        return None
    return address if "://" in address else f"http://{address}"


def _covers(pattern: str, url: httpx2.URL) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(url.host) in ipaddress.ip_network(pattern, strict=False)
    port = url.port or (443 if url.scheme == "https" else 80)
    names = {"no": pattern.removeprefix("*.")}
    return bool(proxy_bypass_environment(f"{url.host}:{port}", names))


@functools.cache
def _trust(
    file: str | None, folder: str | None, bundle: str | None, extra: str | None
) -> ssl.SSLContext:
    try:
        if file or folder or bundle:
            trust = ssl.create_default_context(cafile=file or bundle or None, capath=folder or None)
        else:
            trust = httpx2.create_ssl_context(trust_env=False)
        if extra:
            trust.load_verify_locations(extra)
    except OSError as error:
        given = zip(_AUTHORITIES, (file, folder, bundle, extra), strict=True)
        names = " or ".join(name for name, value in given if value)
        text = f"the certificates in {names} cannot be read ({error.strerror})"
        raise Unreachable(f"could not be reached: {text}") from None
    return trust


@functools.cache
def _unused_trust() -> ssl.SSLContext:
    """An empty context. httpx2 needs one even for plain HTTP, and loading its CAs is costly."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
