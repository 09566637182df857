import pytest

from tests.support.agent import Refused
from tests.support.harness import until

QUICK = {"backoff": {"firstSeconds": 0.01, "maxSeconds": 0.05}}


def kinds(*names):
    """Runs a test against a mock of each of these transports, or of all."""
    return pytest.mark.parametrize("remote", names or ["legacy", "modern", "sse"], indirect=True)


def on(what, action, times=None):
    """A hook that runs `action` for a JSON-RPC method or an HTTP verb, always or at first."""
    left = [None] * (times or 0)

    def hook(request):
        if what in (request.rpc, request.command) and (times is None or left):
            del left[:1]
            action(request)

    return hook


def refusal(agent, tool="echo", **arguments):
    with pytest.raises(Refused) as caught:
        agent.call(tool, **arguments)
    return caught.value


def held(agent, remote, **arguments):
    """Begin a call of `hold`, and return its id once the server is running it."""
    identifier = agent.begin_call("hold", arguments)
    until(lambda: arguments in remote.ran)
    return identifier


def reason(workspace):
    """Why the server is in backoff, once it is."""
    return until(lambda: (row := workspace.row("it"))["state"] == "backoff" and row["detail"])
