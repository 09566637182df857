"""import and adopt: show a plan, ask, and carry it out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

import click

from quasard.config import edit
from quasard.ctl.adopt.dialects import DIALECTS
from quasard.ctl.common import Failure, config_option, named_config, one_line, say
from quasard.host.paths import Places, find_config, user_config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from quasard.ctl.adopt.plan import Plan

_CLIENTS = f"CLIENT is one of {', '.join(DIALECTS)}. The default is all of them."

_clients = click.argument(
    "clients", metavar="[CLIENT]...", nargs=-1, type=click.Choice(list(DIALECTS), False)
)
_dry_run = click.option("--dry-run", is_flag=True, help="Show what would change, and stop.")
_yes = click.option("-y", "--yes", is_flag=True, help="Do not ask.")


@click.command("import", epilog=_CLIENTS, short_help="Copy other clients' servers into your file.")
@_clients
@_dry_run
@_yes
@config_option
def import_command(clients: tuple[str, ...], dry_run: bool, yes: bool) -> None:
    """Copy other clients' servers into ~/.quasar/mcp.json. Their own files stay as they are."""
    places = _places()
    _run(places, _forward(places, clients, rewrite=False), dry_run, yes, "Imported.")


@click.command(epilog=_CLIENTS, short_help="Move other clients' servers into Quasar.")
@_clients
@_dry_run
@_yes
@click.option("--undo", is_flag=True, help="Put the entries back.")
@config_option
def adopt(clients: tuple[str, ...], dry_run: bool, yes: bool, undo: bool) -> None:
    """Move other clients' servers into ~/.quasar/mcp.json, and point the clients at Quasar.

    Each server keeps its name in the client. Every file is backed up first.
    """
    from quasard.ctl.adopt import undo as undoing

    places = _places()
    if undo:
        done = "Put back. Restart those clients."
        _run(places, lambda: undoing.plan(places, clients), dry_run, yes, done)
    else:
        done = "Adopted. Restart those clients. `quasarctl adopt --undo` goes back."
        _run(places, _forward(places, clients, rewrite=True), dry_run, yes, done)


def _places() -> Places:
    """The user's file, unless another is named: adopted servers do not belong to one project."""
    path, explicit = find_config(named_config())
    return Places(path if explicit else user_config())


def _forward(places: Places, clients: tuple[str, ...], *, rewrite: bool) -> Callable[[], Plan]:
    from quasard.ctl.adopt import forward
    from quasard.host.environment import user_environment

    @functools.cache  # It starts a login shell.
    def environ() -> Mapping[str, str]:
        return user_environment(places, inherited=None, record=False)

    return lambda: forward.plan(places, clients, environ, rewrite=rewrite)


def _run(places: Places, make: Callable[[], Plan], dry_run: bool, yes: bool, done: str) -> None:
    from quasard.ctl.editing import edit_lock

    shown = None
    if dry_run or not yes:
        plan = shown = _show(make())
    if shown is None or (shown.writes and not dry_run and _confirmed()):
        with edit_lock(places):
            # Plan again, since Claude Code may have rewritten its file during the prompt.
            plan = make()
            if shown is None:
                _show(plan)
            elif plan.lines != shown.lines:
                raise Failure("the servers changed while you were asked; nothing was written")
            _apply(places, plan, done)
    if plan.errors:
        raise Failure("\n".join(plan.errors))


def _show(plan: Plan) -> Plan:
    for line in plan.lines:
        detail = line.startswith(" ")
        say("  " * detail + one_line(line), "" if detail else "bold")
    if not plan.writes:
        say("Nothing to change.")
    return plan


def _confirmed() -> bool:
    try:
        if click.confirm("Go ahead?"):
            return True
    except click.Abort:
        say()
    raise Failure("nothing was changed; --yes goes ahead without asking")


def _apply(places: Places, plan: Plan, done: str) -> None:
    from quasard.ctl.adopt.records import Store

    if not plan.writes:
        return
    store = Store(places)
    for write in plan.writes:
        store.back_up(write.path, write.before if write.before is not None else edit.EMPTY)
    # Even after an interruption, the record must cover every entry that points at the daemon. So it
    # is written first when it grows, and last when it shrinks.
    grows = plan.record is not None and len(plan.record.runs) > len(store.read().runs)
    if plan.record is not None and grows:
        store.write(plan.record)
    for write in plan.writes:
        edit.save(write.path, write.after, was=write.before, mode=write.mode)
        say(f"Wrote {write.path}")
    if plan.record is not None and not grows:
        store.write(plan.record)
    say(f"{done}\nBackups: {store.backups}")
