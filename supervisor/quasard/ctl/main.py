"""The entry point of quasarctl.

Importing click takes longer than all else that `connect`, `status` and `call` do, and agents and
scripts run those all day. So their plain forms are recognised here. Every other command line,
and with it all help and every usage error, goes to click.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def main() -> int:
    words, options = split(sys.argv[1:])
    config = options.pop("--config", None)
    match words:
        case ["connect", *names] if len(names) <= 1 and not options:
            from quasard.client.bridge import run

            return run(config, names[0] if names else None)
        case ["status", *names] if len(names) <= 1 and "--args" not in options:
            from quasard.ctl.status import show

            name = names[0] if names else None
            return report(lambda: show(config, name, as_json="--json" in options))
        case ["call", tool, *pairs]:
            from quasard.ctl.call import call

            given = options.get("--args")
            return report(lambda: call(config, tool, pairs, given, as_json="--json" in options))
        case _:
            from quasard.ctl.cli import quasarctl

            # click would expand `~`, `%X%` and globs on Windows, in arguments meant for servers.
            return report(lambda: quasarctl(prog_name="quasarctl", windows_expand_args=False))


def split(arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    """The words and options of a plain command line; no words for any other."""
    words: list[str] = []
    options: dict[str, str] = {}
    rest = iter(arguments)
    for argument in rest:
        option, equals, value = argument.partition("=")
        if not argument.startswith("-"):
            words.append(argument)
        elif argument == "--json" and words:
            options[argument] = ""
        elif option == "--config" or (option == "--args" and words):
            options[option] = value if equals else next(rest, "")
            if not options[option]:
                return [], {}
        else:
            return [], {}
    return words, options


def report(command: Callable[[], int]) -> int:
    """Run a command, and turn each failure that is not a bug into a message and an exit code."""
    from quasard.ctl.failure import FAILED, INTERRUPTED, Failure
    from quasard.ctl.text import complain

    # JSON may hold a lone surrogate, and a pipe on Windows has a narrow encoding.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            return command()
        finally:
            sys.stdout.flush()
    except Failure as failure:
        complain(str(failure))
        return failure.code
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python flushes again at exit, and would print an
        # error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except Exception as error:
        from quasard.config.spec import ConfigError

        if not isinstance(error, ConfigError | OSError):
            raise
        complain(str(error))
        return FAILED


if __name__ == "__main__":
    sys.exit(main())
