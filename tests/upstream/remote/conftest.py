import os

import pytest

from tests.upstream.remote.mock_remote import MockRemote


@pytest.fixture(autouse=True)
def direct(monkeypatch):
    """The machine's own proxy and certificates have no part in these tests."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or "_CA_" in name or name.startswith("SSL_CERT"):
            monkeypatch.delenv(name)


@pytest.fixture
def serving():
    """Takes a server, and stops it after the test."""
    servers = []
    yield lambda server: servers.append(server) or server
    for server in servers:
        server.stop()


@pytest.fixture
def remote(request, serving):
    """Of the legacy era, unless the test is marked with `kinds`."""
    return serving(MockRemote(getattr(request, "param", "legacy")))


@pytest.fixture
def dial(remote, workspace):
    """Starts a daemon whose server "it" is `remote`."""

    def start(settings=None, env=None, **fields):
        workspace.up({"it": {"url": remote.url, **fields}}, env=env, **settings or {})

    return start
