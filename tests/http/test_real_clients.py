"""The official clients see through the listener what they see from a server of their own."""

import pytest

from tests.interop import scripts
from tests.interop.clients import CLIENTS, call, play, said
from tests.interop.transparency import Known, unexplained
from tests.support import outside
from tests.support.agent import MODERN
from tests.support.harness import mock

ROOTLESS_LIST = Known(
    "listed again > result > resources",
    "a modern list cannot carry the question for roots, so the process without roots answers it",
)
EXTRA_ROUND = Known(
    "progress > heard > progress",
    "a modern call starts with the question for roots, and this SDK reports that as progress",
    [[1, None, "Fulfilling input required by 'tools/call' (round 1)"], [1, 2, None], [2, 2, None]],
)
NOT_FOUND = Known(
    "no such (prompt|resource) > (error > .*|heard > trouble)",
    "the modern era gives an unknown method status 404, and this SDK reports that instead",
)


def target(web, path=""):
    return {"url": web.url + path, "headers": {"Authorization": f"Bearer {web.token}"}}


def compare(web, client, server, script, roots, known=()):
    direct = play(client, server, script, roots=roots)
    through = play(client, target(web, "/it"), script, roots=roots)
    assert unexplained(direct, through, known) == []
    return through


@pytest.mark.parametrize("client", CLIENTS)
def test_everything(serve, workspace, client):
    server, roots = outside.node_server("everything"), [workspace.folder.as_uri()]
    web = serve({"it": server})
    known = [ROOTLESS_LIST, EXTRA_ROUND] if client.endswith("modern") else []
    seen = compare(web, client, server, scripts.everything(), roots, known)
    assert roots[0] in said(seen["roots"])
    assert "forty-two" in said(seen["sampling"])
    assert seen["update"]["heard"]["updated"]


@pytest.mark.parametrize("client", ["python-legacy", "python-modern", "typescript-modern"])
def test_filesystem(serve, tmp_path, client):
    project, default = tmp_path / "root", tmp_path / "default"
    project.mkdir()
    default.mkdir()
    server, script = outside.node_server("filesystem", default), scripts.filesystem(project)
    known = [NOT_FOUND] if client == "typescript-modern" else []
    seen = compare(serve({"it": server}), client, server, script, [project.as_uri()], known)
    assert seen["outside"]["result"]["isError"]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_server_of_both_eras(serve, workspace, client):
    server, roots = scripts.DUAL_ERA, [workspace.folder.as_uri()]
    seen = compare(serve({"it": server}), client, server, scripts.dual_era(), roots)
    assert (seen["opening"].get("revision") == MODERN) == client.endswith("modern")
    assert said(seen["ask_all"]) == "Ada says forty-two in 1 root"


@pytest.mark.parametrize("client", ["python-legacy", "python-modern"])
def test_a_large_result_is_not_sent_as_an_event_which_this_client_limits(serve, client):
    seen = play(client, target(serve({"m": mock()})), {"big": call("m__big", size=3_000_000)})
    assert len(said(seen["big"])) == 3_000_000
