"""Official clients see the same of an official server at a URL, directly and through Quasar."""

import pytest

from tests.interop import scripts
from tests.interop.clients import connect, play, said
from tests.interop.transparency import Known, unexplained
from tests.support import outside
from tests.support.agent import LEGACY, MODERN
from tests.support.harness import until
from tests.upstream.remote.helpers import QUICK
from tests.upstream.remote.real_servers import RealServer

SESSION = Known(
    r"(update|no more updates) > result > content > 0 > text", "the server names its session's id"
)


def compare(workspace, client, direct, server, script):
    roots = [workspace.folder.as_uri()]
    expected = play(client, direct, script, roots=roots)
    workspace.up({"it": {"url": server.url}})
    through = play(client, connect(workspace, "it"), script, roots=roots)
    assert unexplained(expected, through, [SESSION]) == []
    return through


@pytest.mark.parametrize("client", ["python-legacy", "python-modern", "typescript-modern"])
def test_the_python_sdk_over_streamable_http(workspace, serving, client):
    server = serving(RealServer("python", "streamable"))
    seen = compare(workspace, client, {"url": server.url}, server, scripts.dual_era())
    assert (seen["opening"].get("revision") == MODERN) == client.endswith("modern")
    assert said(seen["ask_all"]) == "Ada says forty-two in 1 root"


def test_the_python_sdk_over_sse(workspace, serving):
    """The player has no SSE client, so the same server on stdio is the measure."""
    server = serving(RealServer("python", "sse"))
    seen = compare(workspace, "python-legacy", scripts.DUAL_ERA, server, scripts.dual_era())
    assert "forty-two" in said(seen["push_sampling"])


@pytest.mark.parametrize("form", ["streamable", "sse"])
@pytest.mark.parametrize("client", ["typescript-1", "python-modern"])
def test_the_typescript_sdk(workspace, serving, client, form):
    server = serving(RealServer("typescript", form))
    direct = outside.node_server("everything") if form == "sse" else {"url": server.url}
    seen = compare(workspace, client, direct, server, scripts.everything())
    assert "forty-two" in said(seen["sampling"])
    assert seen["update"]["heard"]["updated"]


@pytest.mark.parametrize(
    ("sdk", "form", "revision"),
    [
        ("python", "streamable", LEGACY),
        ("python", "streamable", MODERN),
        ("python", "stateless", LEGACY),
        ("python", "sse", LEGACY),
        ("typescript", "streamable", LEGACY),
        ("typescript", "sse", LEGACY),
    ],
)
def test_the_first_call_after_the_server_has_restarted_works(
    workspace, serving, sdk, form, revision
):
    server = serving(RealServer(sdk, form))
    workspace.up({"it": {"url": server.url, "scope": "shared"}}, **QUICK)
    agent = workspace.agent("it", revision=revision)
    call = {"name": "add" if sdk == "python" else "get-sum", "arguments": {"a": 6, "b": 7}}
    assert "13" in agent.request("tools/call", call)["content"][0]["text"]
    server.stop()
    server.start()
    until(lambda: workspace.row("it")["state"] == "ready")
    assert "13" in agent.request("tools/call", call)["content"][0]["text"]
