"""`make soak` shows that the checks pass. This shows that each of them can fail."""

from tests.soak.findings import PROMISES
from tests.soak.run import soak
from tests.support.harness import Workspace


async def test_every_check_finds_the_bug_that_was_planted_for_it(tmp_path):
    unbroken = set(PROMISES)
    for seconds in 5, 15, 30:  # A busy machine gets fewer calls through.
        workspace = Workspace(tmp_path / str(seconds))
        findings = await soak(workspace, seconds, seed=1, daemon="sabotaged.py", patience=3)
        assert not findings.clean
        unbroken -= {promise for promise, examples in findings.broken.items() if examples}
        if not unbroken:
            break
    assert unbroken == set()
