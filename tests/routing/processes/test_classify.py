"""Which tools count as reading."""

import pytest

from quasard.routing.processes.classify import reads

READ_ONLY = {"annotations": {"readOnlyHint": True}}
PLAIN = "get_time list_issues search echo readFile slack_list_channels API-get-user list_open_prs"
SETTERS = (
    "select_page switchContext start_search get_or_create_user set_working_dir use_database "
    "git_set_working_dir browser_navigate sequential_thinking next_page load_dataset connect "
    "search_and_open open_and_read list_sessions login execute_sql read_query run_script"
)


@pytest.mark.parametrize("name", PLAIN.split())
def test_a_plain_reading_name_reads_unless_the_server_says_otherwise(name):
    assert reads(name, {})
    assert not reads(name, {"annotations": {"readOnlyHint": False}})


@pytest.mark.parametrize("name", SETTERS.split())
def test_a_name_that_sets_something_outranks_the_hint(name):
    assert not reads(name, READ_ONLY)


@pytest.mark.parametrize("name", ["weather", "commit", "find_and_replace", "check_out", "", "取得"])
def test_any_other_name_needs_the_hint(name):
    assert (reads(name, {}), reads(name, READ_ONLY)) == (False, True)


@pytest.mark.parametrize("hint", ["true", 1, [], {}])
def test_a_hint_that_is_not_true_is_a_doubt(hint):
    assert not reads("get_time", {"annotations": {"readOnlyHint": hint}})


def test_a_tool_that_takes_sql_may_open_a_transaction():
    assert not reads("get_rows", READ_ONLY | {"inputSchema": {"properties": {"sql": {}}}})
