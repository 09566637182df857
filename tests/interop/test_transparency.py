"""The same script, directly and through `connect NAME`, gives the same results."""

import pytest

from tests.interop import scripts
from tests.interop.clients import CLIENTS, call, connect, play, said
from tests.interop.transparency import unexplained
from tests.support import outside
from tests.support.agent import MODERN
from tests.support.harness import mock


def both_ways(workspace, client, server, script, roots):
    """Through Quasar twice: before it has learned anything of the server, and after."""
    direct = play(client, server, script, roots=roots)
    workspace.write({"it": server})
    if client.endswith("modern") and workspace.daemon is None:
        workspace.up()  # See the test of a server's first start.
    for warm in False, True:
        if warm:
            workspace.control("restart", names=["it"])  # The script changes what it holds.
        through = play(client, connect(workspace, "it"), script, roots=roots)
        assert unexplained(direct, through) == []
    return through


@pytest.mark.parametrize("client", CLIENTS)
def test_everything(workspace, client):
    server, roots = outside.node_server("everything"), [workspace.folder.as_uri()]
    seen = both_ways(workspace, client, server, scripts.everything(), roots)
    assert roots[0] in said(seen["roots"])
    assert "forty-two" in said(seen["sampling"])
    assert "Ada" in said(seen["elicitation"])
    assert len(seen["progress"]["heard"]["progress"]) == 2
    assert seen["update"]["heard"]["updated"]


@pytest.mark.parametrize("client", ["python-legacy", "python-modern"])
def test_everything_offers_less_to_a_client_that_can_do_less(workspace, client):
    server = outside.node_server("everything")
    workspace.up({"it": server})
    seen = both_ways(workspace, client, server, scripts.everything(able=False), None)
    assert len(seen["tools/list"]["result"]["tools"]) == (12 if client.endswith("modern") else 13)


@pytest.mark.parametrize("client", CLIENTS)
def test_filesystem(workspace, client, tmp_path):
    project, default = tmp_path / "root", tmp_path / "default"
    project.mkdir()
    default.mkdir()
    server, script = outside.node_server("filesystem", default), scripts.filesystem(project)
    seen = both_ways(workspace, client, server, script, [project.as_uri()])
    assert said(seen["read"]) == "the second line\né\n"
    assert seen["outside"]["result"]["isError"]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_server_of_both_eras(workspace, client):
    roots = [workspace.folder.as_uri()]
    seen = both_ways(workspace, client, scripts.DUAL_ERA, scripts.dual_era(), roots)
    modern = client.endswith("modern")
    assert (seen["opening"].get("revision") == MODERN) == modern
    assert said(seen["ask_all"]) == "Ada says forty-two in 1 root"
    assert "forty-two" in said(seen["two_rounds" if modern else "push_sampling"])
    assert "error" in seen["push_sampling" if modern else "two_rounds"]


def test_a_servers_first_start_ever_does_not_hold_up_discovery(workspace, tmp_path):
    """So that one session knows it by its entry's name, and without its instructions."""
    workspace.up({"it": mock("--wait-for", tmp_path / "go")}, wait=False)
    early = play("python-modern", connect(workspace, "it"), {})["opening"]
    assert (early["server"]["name"], early["instructions"]) == ("it", None)
    (tmp_path / "go").touch()
    workspace.settle()
    later = play("python-modern", connect(workspace, "it"), {})["opening"]
    assert (later["server"]["name"], later["instructions"]) == ("mock", "Use mock.")


def test_a_difference_that_is_not_named_is_found(workspace):
    script = {"sum": call("add", a=1, b=2)}
    workspace.up({"it": scripts.DUAL_ERA | {"denyTools": ["add"]}})
    direct = play("python-modern", scripts.DUAL_ERA, script)
    through = play("python-modern", connect(workspace, "it"), script)
    assert [path for path, *_ in unexplained(direct, through)] == ["sum > result", "sum > error"]
