"""Where credentials go and do not go; proxies and certificates."""

import base64
import datetime
import ipaddress
import select
import socket
import ssl

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from quasard.upstream.remote.network import proxy_for
from tests.upstream.remote.helpers import kinds, on, reason, refusal
from tests.upstream.remote.mock_remote import Loopback, MockRemote

KEY = {"Authorization": "Bearer the-header-secret"}
NAME = "mcp.invalid"  # Only ever told to the proxy of these tests, and never looked up.


@kinds("legacy", "sse")
@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_nothing_follows_a_redirect_to_another_origin(workspace, remote, dial, serving, status):
    other = serving(MockRemote())
    remote.hook = lambda request: request.reply(status, location=other.url)
    dial(headers=KEY, **{"type": "sse"} if remote.kind == "sse" else {})
    assert (
        "HTTP 302" if status == 302 and remote.kind == "legacy" else "another origin"
    ) in reason(workspace)
    assert other.seen == []


@kinds("sse")
def test_nothing_follows_an_endpoint_to_another_origin(workspace, remote, dial, serving):
    other = serving(MockRemote())
    remote.hook = on("GET", lambda r: r.stream() or r.event(other.url, event="endpoint"))
    dial(headers=KEY)
    assert "endpoint at another origin" in reason(workspace)
    assert other.seen == []


def test_a_redirect_within_the_origin_is_followed(workspace, remote, dial):
    remote.hook = lambda request: request.path == "/mcp" and request.reply(307, location="/mcp/")
    dial(headers=KEY)
    assert workspace.agent("it").call("echo", n=1) == {"n": 1}
    assert [seen.path for seen in remote.seen].count("/mcp") == 1
    assert remote.got("tools/call")[0].headers["authorization"] == KEY["Authorization"]


def test_a_circle_of_redirects_ends(workspace, remote, dial):
    remote.hook = lambda request: request.reply(308, location="/mcp")
    dial()
    assert "redirects more than 5 times" in reason(workspace)


def test_a_password_in_the_url_is_sent_as_basic(workspace, remote, dial):
    dial(url=remote.url.replace("://", "://me:p%40ss@"))
    basic = "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert {seen.headers["authorization"] for seen in remote.seen} == {basic}


def test_no_error_or_log_shows_the_url_or_a_header(workspace, remote, dial):
    dial(url=f"{remote.origin}/path-secret?key=query-secret", headers=KEY)
    agent = workspace.agent("it")
    shown = []
    for fail in (
        lambda r: r.reply(500, f"Cannot POST {r.path}".encode()),
        lambda r: r.reply(200, f"<p>{r.path}".encode()),
        lambda r: r.reply(307, location=f"http://127.0.0.1:1{r.path}"),
        lambda r: r.wfile.write(f"{r.path} {r.headers}".encode()) and r.drop(),
    ):
        remote.hook = fail
        shown.append(str(refusal(agent)))
        remote.hook = lambda _: None
        workspace.control("start", names=["it"])
    remote.hook = lambda r: r.refuse(500, 1, f"No {r.path} for {r.headers['authorization']}")
    workspace.control("restart", names=["it"])
    shown += [reason(workspace)]
    remote.stop()
    shown += [str(workspace.control("start", names=["it"])), str(workspace.row("it"))]
    text = "\n".join([*shown, workspace.log(), workspace.log("it")])
    assert "connection refused" in text
    for secret in "path-secret", "query-secret", "header-secret", "127.0.0.1":
        assert secret not in text


@pytest.fixture
def secure(tmp_path, serving):
    """A mock behind TLS, with a certificate of its own making in `.authority`."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    names = [x509.DNSName(NAME), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    certificate, private = tmp_path / "ca.pem", tmp_path / "key.pem"
    certificate.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    private.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, private)
    server = serving(MockRemote(tls=tls))
    server.authority = str(certificate)
    return server


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
def test_a_private_authority_is_trusted_once_it_is_named(workspace, secure, variable):
    workspace.up({"it": {"url": secure.url}})
    assert "its certificate is not trusted" in reason(workspace)
    assert secure.seen == []
    assert f"{variable} cannot be read" in workspace.ctl("restart", env={variable: "/no"}).stderr
    assert workspace.ctl("restart", env={variable: secure.authority}).returncode == 0
    assert workspace.agent("it").call("echo") == {}


def test_https_goes_through_the_proxy(workspace, secure, serving):
    def tunnel(request):
        request.reply(200, connection="close")
        with socket.create_connection(("127.0.0.1", secure.port)) as far:
            ends = {far: request.connection, request.connection: far}
            while data := (source := select.select(ends, [], [])[0][0]).recv(65536):
                ends[source].sendall(data)

    proxy = serving(Loopback())
    proxy.hook = on("CONNECT", tunnel)
    env = {"HTTPS_PROXY": f"me:pw@127.0.0.1:{proxy.port}", "SSL_CERT_FILE": secure.authority}
    workspace.up({"it": {"url": f"https://{NAME}/mcp", "headers": KEY}}, env=env)
    assert workspace.agent("it").call("echo") == {}
    told = {
        (s.path, s.headers["proxy-authorization"], s.headers["authorization"]) for s in proxy.seen
    }
    assert told == {(f"{NAME}:443", "Basic bWU6cHc=", None)}


def test_http_goes_through_the_proxy(workspace, remote, dial):
    dial(url=f"http://{NAME}/mcp", env={"http_proxy": remote.origin})
    assert workspace.agent("it").call("echo") == {}
    assert {seen.path for seen in remote.seen} == {f"http://{NAME}/mcp"}


@pytest.mark.parametrize(
    ("url", "exempt", "proxied"),
    [
        ("https://a.example/", "", True),
        ("http://localhost:3000/", "", False),
        ("http://127.0.0.2/", "", False),
        ("http://[::1]:80/", "", False),
        ("https://a.example/", "*", False),
        ("https://a.example/", "other, .example", False),
        ("https://a.example/", "*.EXAMPLE", False),
        ("https://bada.example/", "a.example", True),
        ("https://a.example/", "a.example:443", False),
        ("https://a.example:8/", "a.example:443", True),
        ("https://10.1.2.3/", "10.0.0.0/8", False),
        ("https://11.1.2.3/", "10.0.0.0/8", True),
    ],
)
def test_which_hosts_are_exempt_from_the_proxy(url, exempt, proxied):
    found = proxy_for(httpx2.URL(url), {"ALL_PROXY": "proxy:1", "NO_PROXY": exempt})
    assert found == ("http://proxy:1" if proxied else None)
