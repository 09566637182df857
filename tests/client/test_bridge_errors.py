"""Error replies through a real bridge and daemon. The model in conversation.py found these."""

import json

import pytest

from tests.support.agent import Refused
from tests.support.harness import mock


def test_a_servers_error_is_passed_on_though_it_has_the_code_of_a_stopping_daemon(workspace):
    agent = workspace.up({"a": mock()}).bridge("a")
    with pytest.raises(Refused, match="out of stock") as refusal:
        agent.call("error", code=1005, message="out of stock")
    assert refusal.value.code == 1005


@pytest.mark.parametrize("identifier", ["true", "{}", "01", "1.50", r'"\u00e9\/"'])
def test_a_pipeline_ends_whatever_the_id_of_a_refused_request(workspace, identifier):
    workspace.up({"a": mock()})
    done = workspace.ctl("connect", input=f'{{"jsonrpc":"2.0","id":{identifier},"method":"no"}}\n')
    assert ["error" in json.loads(line) for line in done.stdout.splitlines()] == [True]
