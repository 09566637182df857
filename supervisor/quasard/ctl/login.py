"""`login` and `logout`: OAuth for a remote server, once for every agent and every daemon."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from quasard.client import launch
from quasard.ctl.common import complete_servers, with_places
from quasard.ctl.control import ask, require_file
from quasard.ctl.failure import FAILED, Failure, no_such_server
from quasard.ctl.text import complain, say
from quasard.host.paths import Places

if TYPE_CHECKING:  # `quasarctl --help` imports this module, and must not pay for these.
    from quasard.config.spec import Remote

_LOOPBACK_URI = re.compile(r"http://(127\.0\.0\.1|localhost|\[::1\]):(\d{1,5})(/[^\s#{}]*)?")

name_argument = click.argument("name", shell_complete=complete_servers)


def _loopback(_: click.Context, __: click.Parameter, uri: str | None) -> str | None:
    if uri is not None and not ((found := _LOOPBACK_URI.fullmatch(uri)) and int(found[2]) < 2**16):
        raise click.BadParameter("must look like http://127.0.0.1:8765/callback")
    return uri


@click.command()
@name_argument
@click.option("--scope", "scopes", multiple=True, help="Ask for this, not what it suggests.")
@click.option("--no-browser", is_flag=True, help="Print the address, and take the answer pasted.")
@click.option("--client-id", metavar="ID", help="A client that you registered, or its URL.")
@click.option("--client-secret", is_flag=True, help="Prompt for its secret, or read it from stdin.")
@click.option("--redirect-uri", metavar="URL", callback=_loopback, help="The one it was given.")
@click.option("--client-credentials", is_flag=True, help="Log in as that client, with no person.")
@click.option("--issuer", metavar="URL", help="Use this authorization server and no other.")
@with_places
def login(
    places: Places,
    /,
    name: str,
    scopes: tuple[str, ...],
    no_browser: bool,
    client_secret: bool,
    client_credentials: bool,
    **given: Any,
) -> None:
    """Log in to a remote server, in a browser.

    One login serves every agent, and each of your files that has the same url.
    """
    if (client_secret or client_credentials) and not given["client_id"]:
        raise click.UsageError("--client-secret and --client-credentials need --client-id.")
    target, environ = _remote(places, name)
    if any(header.lower() == "authorization" for header in target.headers):
        raise Failure(
            f"{name} has an Authorization header in {places.config}, which would be sent in "
            "place of a login. Remove it first."
        )
    try:
        from quasard.upstream.remote import oauth
    except ModuleNotFoundError as error:
        raise Failure(
            f"login needs the extra `oauth` ({error.name} is missing). Install Quasar again with "
            "it, as in `uv tool install --force '.[oauth]'` from its source folder."
        ) from None
    import trio

    from quasard.upstream.masking import Masker
    from quasard.upstream.remote.browser_login import browser_login
    from quasard.upstream.remote.logins import LoginStore

    options = oauth.LoginOptions(
        scopes=tuple(" ".join(scopes).split()),
        client_secret=_secret() if client_secret or client_credentials else None,
        unattended=client_credentials,
        **given,
    )
    places.prepare()
    logins = LoginStore(places, target.url)

    async def run() -> None:
        granted = await oauth.log_in(
            target.url,
            options,
            challenge=logins.challenge(),
            previous=logins.read(),
            environ=environ,
            browser_login=partial(browser_login, say=_say_and_flush, browser=not no_browser),
        )
        async with logins.locked():
            logins.write(granted)
        logins.forget_challenge()

    try:
        trio.run(run)
    except BaseExceptionGroup as group:
        raise group.exceptions[0] from None  # Ctrl-C, which the wait's nursery has wrapped.
    except oauth.LoginError as error:
        masker = Masker()
        masker.add({*target.secrets, *filter(None, [options.client_secret])})
        raise Failure(masker.text(f"could not log in to {name}: {error}.")) from None
    say(f"Logged in to {name}.")
    if failed := _reconnect(places, name):
        raise Failure(f"{name} {failed}")


@click.command()
@name_argument
@with_places
def logout(places: Places, name: str) -> None:
    """Forget a remote server's login, and have it revoked."""
    target, environ = _remote(places, name)
    import trio

    from quasard.upstream.remote import refresh
    from quasard.upstream.remote.errors import RemoteError
    from quasard.upstream.remote.logins import LoginStore

    places.prepare()
    logins = LoginStore(places, target.url)

    async def run() -> bool:
        async with logins.locked():
            stored, existed = logins.read(), logins.stamp() is not None
            logins.remove()
        try:
            if stored is not None:
                await refresh.revoke(stored, environ)
        except RemoteError as failure:
            complain(f"the tokens were not revoked: the authorization server {failure}", "warning")
        return existed

    if trio.run(run):
        _reconnect(places, name)
        say(f"Logged out of {name}.")
    else:
        say(f"There was no login for {name}.")


def _remote(places: Places, name: str) -> tuple[Remote, dict[str, str]]:
    """The entry as it expands for an agent in this folder, and the daemon's environment."""
    from quasard.config.load import load
    from quasard.config.spec import EntryError, Remote, Unusable
    from quasard.host.environment import user_environment

    require_file(places, FAILED)
    environ = user_environment(places, inherited=os.environ, record=False)
    servers = load(places.config, environ).servers
    if (entry := servers.get(name)) is None:
        raise no_such_server(name, servers, places.config)
    if isinstance(entry, Unusable):
        raise Failure(f"{name} is {entry.state} in {places.config}: {entry.reason}")
    try:
        target = entry.recipe.resolve(os.getcwd(), os.environ)
    except EntryError as error:
        raise Failure(f"{name} in {places.config}: {error}") from None
    if not isinstance(target, Remote):
        raise Failure(f"{name} is a command in {places.config}; only a url has a login.")
    return target, environ


def _say_and_flush(text: str) -> None:
    say(text)
    sys.stdout.flush()  # The user needs the address now, even when stdout is a pipe.


def _secret() -> str:
    """Read the client secret. It is never an argument, since other users can see those."""
    if sys.stdin.isatty():
        return str(click.prompt("Client secret", hide_input=True, err=True)).strip()
    if secret := sys.stdin.readline().strip():
        return secret
    raise Failure("the client's secret was expected on stdin.")


def _reconnect(places: Places, name: str) -> str | None:
    """Restart the server, whose session and lists are of the old login. Returns any failure."""
    if not launch.answers(places):
        return None
    with contextlib.suppress(Failure):  # The daemon may have gone, or not know the entry yet.
        [row] = ask(places, "status", name=name, memory=False)["servers"]
        if row["state"] != "stopped" and (failed := ask(places, "restart", names=[name])["failed"]):
            return str(failed["detail"])
    return None
