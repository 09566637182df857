"""`make soak` shows that the checks pass. This shows that each of them can fail."""

import pytest

from tests.soak.findings import LEAKED, PROMISES, UNTOLD
from tests.soak.run import soak
from tests.support.harness import Workspace


async def test_every_check_finds_the_bug_that_was_planted_for_it(tmp_path):
    unbroken = set(PROMISES) - {LEAKED, UNTOLD}
    for seconds in 5, 15, 30:  # A busy machine gets fewer calls through.
        workspace = Workspace(tmp_path / str(seconds))
        findings = await soak(workspace, seconds, seed=1, daemon="sabotaged.py", patience=3)
        assert not findings.clean
        unbroken -= {promise for promise, examples in findings.broken.items() if examples}
        if not unbroken:
            break
    assert unbroken == set()


@pytest.mark.parametrize(("daemon", "promise"), [("credulous.py", LEAKED), ("silent.py", UNTOLD)])
async def test_a_value_that_is_shared_or_silently_lost_is_found(tmp_path, daemon, promise):
    for seconds in 6, 15, 30:
        workspace = Workspace(tmp_path / str(seconds))
        findings = await soak(workspace, seconds, seed=1, daemon=daemon, crowd=())
        if findings.broken[promise]:
            break
    assert findings.broken[promise]
    assert not findings.clean
