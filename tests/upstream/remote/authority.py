"""An OAuth authorization server on loopback, whose refresh tokens are good for one use."""

import base64
import hashlib
import secrets
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.upstream.remote.mock_remote import Loopback


class Authority(Loopback):
    """Guards `remote`. A refresh token that is used twice voids every token, as real ones do."""

    def __init__(self, remote):
        self.remote = remote
        self.access = {}  # Each valid access token, with its scopes.
        self.refresh = {}
        self.issued = []
        self.lifetime = 3600
        self.agrees = True
        self.clients = {}  # Each with its secret, or None.
        self.registers = True
        self.needs = {}  # The scope that a tool takes.
        self._codes = {}
        super().__init__()
        remote.hook = self.guard

    def grants(self, kind):
        forms = [dict(parse_qsl(seen.body.decode())) for seen in self.seen if seen.path == "/token"]
        return [form for form in forms if form["grant_type"] == kind]

    def guard(self, request):
        metadata = f'Bearer resource_metadata="{self.remote.origin}/about"'
        scopes = self.access.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        needed = self.needs.get(request.params.get("name"))
        if request.path == "/about":
            about = {"resource": self.remote.url, "authorization_servers": [self.origin]}
            request.reply(200, about | {"scopes_supported": ["read"]})
        elif scopes is None:
            request.reply(401, www_authenticate=metadata)
        elif needed not in (None, *scopes):
            challenge = f'{metadata}, error="insufficient_scope", scope="{needed}"'
            request.reply(403, www_authenticate=challenge)

    def answer(self, request):
        address = urlsplit(request.path)
        form = dict(parse_qsl(address.query or request.body.decode()))
        match address.path:
            case "/.well-known/oauth-authorization-server":
                request.reply(200, self._metadata())
            case "/register":
                self.clients[name := secrets.token_hex(8)] = None
                request.reply(201, request.message | {"client_id": name})
            case "/authorize":
                self._codes[code := secrets.token_hex(8)] = form
                verdict = {"code": code} if self.agrees else {"error": "access_denied"}
                query = urlencode(verdict | {"state": form["state"]})
                request.reply(302, location=f"{form['redirect_uri']}?{query}")
            case "/token" if not self._knows(request, form):
                request.reply(401, {"error": "invalid_client"})
            case "/token" if (scopes := self._redeem(form)) is not None:
                request.reply(200, self._issue(scopes, form["grant_type"]))
            case "/token":
                request.reply(400, {"error": "invalid_grant"})
            case "/revoke" if self.refresh.pop(form["token"], None) is not None:
                self.access.clear()
                request.reply(200)
            case _:
                request.reply(404)

    def _metadata(self):
        paths = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
        paths |= {"registration": "register"} if self.registers else {}
        return {
            "issuer": self.origin,
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none", "client_secret_basic"],
        } | {f"{name}_endpoint": f"{self.origin}/{path}" for name, path in paths.items()}

    def _knows(self, request, form):
        given = (form.get("client_id"), None)
        if header := request.headers["authorization"]:
            given = tuple(map(unquote, base64.b64decode(header[6:]).decode().split(":")))
        return given in self.clients.items() and form["resource"] == self.remote.url

    def _redeem(self, form):
        if form["grant_type"] == "client_credentials":
            return form["scope"].split()
        if form["grant_type"] == "authorization_code":
            asked = self._codes.pop(form["code"])
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            proof = base64.urlsafe_b64encode(digest).decode().rstrip("=")
            return asked["scope"].split() if proof == asked["code_challenge"] else None
        if (scopes := self.refresh.pop(form["refresh_token"], None)) is None:
            self.access.clear()
            self.refresh.clear()
        return scopes

    def _issue(self, scopes, grant):
        tokens = {"access_token": secrets.token_hex(16)}
        self.access[tokens["access_token"]] = scopes
        if grant != "client_credentials":
            tokens["refresh_token"] = secrets.token_hex(16)
            self.refresh[tokens["refresh_token"]] = scopes
        self.issued += tokens.values()
        return tokens | {"token_type": "Bearer", "expires_in": self.lifetime}
