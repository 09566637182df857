"""The entry point of quasard."""

from __future__ import annotations

import argparse
import contextlib
import faulthandler
import os
import re
import sys
from collections.abc import Mapping

import trio
from loguru import logger

from quasard import __version__
from quasard.client import run_flags
from quasard.config.load import load
from quasard.config.spec import ConfigError
from quasard.config.watch import Watcher
from quasard.ctl.adopt.migrate import migrate_scopes
from quasard.daemon.life import Daemon
from quasard.daemon.world import RealWorld
from quasard.host import lock, system
from quasard.host.environment import user_environment
from quasard.host.notify import Notifier
from quasard.host.paths import Places, find_config
from quasard.upstream.logfile import RotatedFile

EX_CONFIG = 78
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FORMAT = "{time:YYYY-MM-DD HH:mm:ss} {level: <7} {message}"


def main() -> int:
    options = _parser().parse_args()
    places = Places(find_config(options.config)[0])
    try:
        places.prepare()
        held = lock.acquire(places.lock)
        if held is None:
            # Bridges start several at once, and those that lose have nothing to report.
            return 0 if options.background else _fail(f"already running for {places.config}")
        faulthandler.enable()  # systemd's watchdog ends a hung daemon with SIGABRT.
        inherited = None if options.login_env else dict(os.environ)
        trio.run(_run, places, held, inherited, options)
    except ConfigError as error:
        return _fail(str(error), EX_CONFIG)
    except (OSError, ExceptionGroup) as caught:
        cause: BaseException = caught
        while isinstance(cause, ExceptionGroup) and len(cause.exceptions) == 1:
            cause = cause.exceptions[0]
        if not isinstance(cause, OSError):
            logger.exception("the daemon hit a bug")
            raise
        return _fail(f"cannot serve {places.config}: {cause}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "quasard", description="Run the MCP servers of one mcp.json, in the foreground."
    )
    parser.add_argument("--config", metavar="FILE", help="the file to serve")
    parser.add_argument(
        "--background", action="store_true", help="log to the daemon's log file only"
    )
    parser.add_argument(
        "--login-env", action="store_true", help="give servers the login shell's environment"
    )
    parser.add_argument("--verbose", action="store_true", help="log each state of each process")
    parser.add_argument("--version", action="version", version=__version__)
    return parser


def _fail(text: str, code: int = 1) -> int:
    print(f"quasard: {text}", file=sys.stderr)
    return code


async def _run(
    places: Places,
    held: lock.Lock,
    inherited: Mapping[str, str] | None,
    options: argparse.Namespace,
) -> None:
    with system.signals() as signals:
        notifier, watcher = Notifier(), Watcher()
        environ = user_environment(places, inherited=inherited)
        migrated = migrate_scopes(places)
        watcher.follow([places.config], [])
        config = load(places.config, environ)
        run_flags.note_start(places)
        async with system.running(places) as spawner, trio.open_nursery() as nursery:
            world = RealWorld(places, environ, spawner, nursery)
            _start_logging(places, world, options)
            if migrated:
                logger.info("changed the scope that adopt had written for {}", ", ".join(migrated))
            await Daemon(places, world, watcher, notifier, inherited).run(config, held, signals)
            nursery.cancel_scope.cancel()


def _start_logging(places: Places, world: RealWorld, options: argparse.Namespace) -> None:
    file = RotatedFile(places.daemon_log, lambda: world.settings.limits.log_bytes)

    def write(record: str) -> None:
        # Names and causes of failure come from servers, and stderr may be a terminal.
        text = _CONTROLS.sub("?", world.mask(record))
        file.append(text.encode(errors="replace"))
        if not options.background:
            with contextlib.suppress(OSError, UnicodeError):
                sys.stderr.write(text)

    logger.remove()
    level = "DEBUG" if options.verbose else "INFO"
    # `diagnose` would print the values of variables, and so secrets, in tracebacks.
    logger.add(write, format=_FORMAT, level=level, diagnose=False, backtrace=False)


if __name__ == "__main__":
    sys.exit(main())
