"""Requests to the daemon, with each kind of failure turned into a message for the user."""

from __future__ import annotations

import os

from quasard.client.blocking import Client, Disconnected, NoDaemon, RpcError
from quasard.ctl.failure import NO_DAEMON, NOT_FOUND, Failure, no_such_server
from quasard.host.paths import Places, find_config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Session:
    """Owns a connection to one of the daemon's sockets, and raises its errors as `Failure`."""

    def __init__(self, places: Places, address: str | None = None) -> None:
        self._config = places.config
        self._is_control = address is None
        try:
            self.client = Client(address or places.control_socket)
        except NoDaemon:
            require_file(places, NO_DAEMON)
            advice = f"Start it with `{command_for(places)} up`."
            raise Failure(f"no daemon runs for {places.config}. {advice}", NO_DAEMON) from None

    def __enter__(self) -> Session:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.client.close()
        if isinstance(error, Disconnected):
            raise Failure(f"the daemon for {self._config} has gone away.", NO_DAEMON) from None

    def ask(self, method: str, **params: Any) -> dict[str, Any]:
        """Send a request with the parameters that are not None, and return its result."""
        given = {key: value for key, value in params.items() if value is not None}
        try:
            return self.client.request(method, given)
        except RpcError as error:
            # On the agent socket the code is a server's, and may mean anything.
            if not (self._is_control and error.code == NOT_FOUND):
                raise Failure(f"{error.message} ({self._config})") from None
            known = error.data["known"]
            asked = given.get("names") or [given.get("name", "")]
            unknown = next((name for name in asked if name not in known), asked[0])
            raise no_such_server(unknown, known, self._config) from None


def ask(places: Places, method: str, **params: Any) -> dict[str, Any]:
    """One request on the control socket."""
    with Session(places) as session:
        return session.ask(method, **params)


def caller() -> dict[str, Any]:
    """The user's folder and environment, which select the process of a per-project server."""
    return {"cwd": os.getcwd(), "env": dict(os.environ)}


def command_for(places: Places) -> str:
    """The `quasarctl` command that reaches this file's daemon from the current folder."""
    import shlex

    found = find_config(None)[0] == places.config
    return "quasarctl" if found else shlex.join(["quasarctl", "--config", places.config])


def require_file(places: Places, code: int) -> None:
    if not os.path.exists(places.config):
        raise Failure(
            f"{places.config} does not exist. Create a file with `quasarctl init`, "
            "or name one with --config.",
            code,
        )
