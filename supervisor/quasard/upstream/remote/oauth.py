"""Gets a login from an authorization server with the official SDK. The daemon never imports it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Awaitable, Callable, Mapping

import httpx2
from attrs import field, frozen
from mcp.client.oauth import (
    Challenge,
    Discovery,
    OAuthError,
    OAuthSteps,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    Tokens,
    client_credentials,
)

from quasard.upstream.remote import network
from quasard.upstream.remote.callback import Callback
from quasard.upstream.remote.errors import RemoteError, explain
from quasard.upstream.remote.logins import Client, Login

# Each authorization server gets a path of its own, since some leave `iss` out of the redirect.
_ANY_PORT = "http://127.0.0.1:0/{issuer_hash}/callback"
_REGISTERED = "http://127.0.0.1:0/callback"
_SDK_ADVICE = re.compile(r"\. [^.]*(ServerSettings|client_metadata_url).*", re.DOTALL)
_ORIGIN = re.compile(r"https?://[\w.:\[\]-]*[\w\]]")

# Takes the authorization URL and its `state`, sends the user there, and returns the URL to which
# the browser was redirected.
BrowserLogin = Callable[[str, str, Callback], Awaitable[str]]


class LoginError(Exception):
    """A login failed. The text is for the user."""


@frozen
class LoginOptions:
    """The options of `quasarctl login`, which override what the servers advertise."""

    scopes: tuple[str, ...] = ()
    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    issuer: str | None = None
    redirect_uri: str | None = None
    unattended: bool = False


async def log_in(
    url: str,
    options: LoginOptions,
    *,
    challenge: str,
    previous: Login | None,
    environ: Mapping[str, str],
    browser_login: BrowserLogin,
) -> Login:
    """`challenge` is the `WWW-Authenticate` that the daemon last met. Raises LoginError."""
    try:
        context = StepContext(
            server_url=url,
            client_name="Quasar",
            settings=ServerSettings(issuer=options.issuer, scopes=options.scopes or None),
            challenge=_challenge(url, challenge),
            http_client_factory=lambda: httpx2.AsyncClient(
                transport=_UserNetworkTransport(environ)
            ),
        )
        discovery = await OAuthSteps().discover(context)
        if previous is not None and previous.issuer == discovery.authorization_server.issuer:
            options = _with_previous_client(options, previous)
            if context.challenge and context.challenge.insufficient_scope:
                context = dataclasses.replace(context, additional_scopes=previous.scopes)
        if options.unattended:
            return await _by_secret(context, discovery, options)
        fixed = options.redirect_uri or (options.client_id and _REGISTERED)
        async with Callback.open(fixed or _ANY_PORT) as callback:
            return await _by_browser(context, discovery, options, callback, browser_login)
    except PreRegistrationRequiredError as error:
        raise LoginError(
            f"{error.issuer} does not let clients register themselves. Register one there, and "
            "pass --client-id, and --redirect-uri and --client-secret if it has them"
        ) from None
    except OAuthError as error:
        text = _SDK_ADVICE.sub("", str(error))
        text = _ORIGIN.sub(lambda found: _hide_own_origin(found[0], url), text)
        detail = explain(error.__cause__) if error.__cause__ else error.description
        raise LoginError(f"{text} ({detail[:300]})" if detail else text) from None
    except RemoteError as failure:
        raise LoginError(f"it {failure}") from None
    except ValueError as error:  # The SDK's check of a scope or an address.
        raise LoginError(str(error)) from None


def _hide_own_origin(origin: str, url: str) -> str:
    """The entry's url may hold a secret, so errors name only other origins."""
    own = httpx2.URL(url)
    return "the server" if origin == f"{own.scheme}://{own.netloc.decode()}" else origin


def _challenge(url: str, header: str) -> Challenge | None:
    response = httpx2.Response(401, headers=[(b"www-authenticate", header.encode())])
    return Challenge.from_response(response, url) if header else None


def _with_previous_client(options: LoginOptions, previous: Login) -> LoginOptions:
    """Reuse a client that the user registered. `previous` must be from the same issuer."""
    client = previous.client
    if options.client_id is not None or client.kind == "dynamic":
        return options
    redirect_uri = options.redirect_uri or client.redirect_uri
    unattended = previous.unattended
    return LoginOptions(
        options.scopes, client.id, client.secret, options.issuer, redirect_uri, unattended
    )


def _own_client(options: LoginOptions, discovery: Discovery) -> RegisteredClient:
    issuer = discovery.authorization_server.issuer
    assert options.client_id is not None
    return RegisteredClient(
        issuer=issuer, client_id=options.client_id, client_secret=options.client_secret
    )


async def _by_secret(context: StepContext, discovery: Discovery, options: LoginOptions) -> Login:
    steps, client = OAuthSteps(), _own_client(options, discovery)
    scopes = [s for s in await steps.select_scopes(context, discovery) if s != "offline_access"]
    settings = ServerSettings(client=client, grant=client_credentials, scopes=scopes)
    context = dataclasses.replace(context, settings=settings)
    tokens = await steps.request_tokens(
        context, discovery, client, scopes, grant_type="client_credentials"
    )
    return _login(tokens, client, options)


async def _by_browser(
    context: StepContext,
    discovery: Discovery,
    options: LoginOptions,
    callback: Callback,
    browser_login: BrowserLogin,
) -> Login:
    steps, name = OAuthSteps(), options.client_id
    is_document = name is not None and name.startswith("https://") and not options.client_secret
    settings = dataclasses.replace(
        context.settings,
        client=_own_client(options, discovery) if name and not is_document else None,
        redirect_uri=callback.uri,
        allow_fixed_redirect_uri=bool(name or options.redirect_uri),
    )
    document = name if is_document else None
    context = dataclasses.replace(context, settings=settings, client_metadata_url=document)
    scopes = await steps.select_scopes(context, discovery)
    client = await steps.get_client(context, discovery, scopes)
    pending = await steps.start_authorization(context, discovery, client, scopes)
    answer = await browser_login(pending.url, pending.state, callback)
    return _login(await steps.finish_authorization(context, pending, answer), client, options)


def _login(tokens: Tokens, client: RegisteredClient, options: LoginOptions) -> Login:
    server = tokens.authorization_server
    method = (tokens.client or client).token_endpoint_auth_method or "none"  # The one that worked.
    return Login(
        Client(client.client_id, client.kind, method, client.client_secret, options.redirect_uri),
        issuer=server.issuer,
        token_endpoint=server.token_endpoint,
        revocation_endpoint=server.revocation_endpoint,
        resource=tokens.resource,
        scopes=tokens.requested_scopes or tokens.scopes,
        access_token=tokens.access_token,
        refresh_token=tokens.refresh_token,
        issued_at=tokens.issued_at,
        expires_at=tokens.expires_at,
        unattended=options.unattended,
    )


class _UserNetworkTransport(httpx2.AsyncBaseTransport):
    """Owns a login's transports, which use the same proxy and CAs as the daemon will."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._used: list[httpx2.AsyncHTTPTransport] = []

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        self._used.append(network.transports(request.url, self._environ)())
        return await self._used[-1].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._used:
            await transport.aclose()
