"""Installs, moves into a namespace, runs the sections, and reports."""

from __future__ import annotations

import argparse
import gc
import importlib
import os
import resource
import shutil
import signal
import sys
import time

from bench import chart, install, namespace, page, report
from bench.errors import Failed
from bench.results import Target
from bench.run import Run
from bench.sections import calls, connect, launch, payloads, rest

SECTIONS = (
    *("calls", "payloads", "connect", "launch", "rest", "agents", "commands", "reload"),
    *("eras", "scale", "faults", "traffic", "remote"),
)
_CHARTED = (
    *(calls.RATE, calls.P50, payloads.RESULT_16),
    *(connect.NEW_CLIENT, launch.LAUNCH, rest.RESIDENT),
)


def main() -> int:
    options = _options()
    if not options.installed:
        _install_and_isolate(with_peers=not options.no_peers)
    run = Run(options.quick, with_peers=not options.no_peers and namespace.only_loopback())
    if options.write and not run.with_peers:
        sys.exit("bench: --write needs the peers")

    # SIGTERM then closes the sandboxes, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    gc.disable()  # A collection in the client would count as an entrant's slow call.
    targets: list[Target] = []
    broken = False
    for name in options.sections or SECTIONS:
        section, start = importlib.import_module(f"bench.sections.{name}"), time.monotonic()
        print(f"{name}: {str(section.__doc__).splitlines()[0]}", file=sys.stderr)
        try:
            section.measure(run)
        except Failed as error:
            print(f"  stopped: {error}", file=sys.stderr)
            broken = True
        print(f"  {time.monotonic() - start:.0f} s", file=sys.stderr)
        targets += section.TARGETS
        gc.collect()

    broken |= any(name not in report.PEER_NAMES for _, name in run.results.failures)
    _report(run, targets, write=options.write and not broken)
    if broken:
        print("bench: not everything worked, so no doc was changed", file=sys.stderr)
    return int(broken)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench", description="Time Quasar and its peers.")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="one short round, for a rough idea")
    parser.add_argument("--no-peers", action="store_true", help="measure Quasar and a pipe only")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md and .svg")
    parser.add_argument("--installed", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {unknown.pop()}; there are {', '.join(SECTIONS)}")
    if options.write and (options.sections or options.quick or options.no_peers):
        parser.error("--write needs the full run, as figures compare only within one")
    if sys.platform != "linux":
        parser.error("the benchmark needs Linux")
    return options


def _install_and_isolate(*, with_peers: bool) -> None:
    """Install, then exec this command again: in the namespace, if the peers can run."""
    again = [sys.executable, "-m", "bench", *sys.argv[1:], "--installed"]
    install.quasar()
    command = [*again, "--no-peers"]
    if with_peers:
        try:
            wrapper = namespace.wrapper()
        except namespace.Unavailable as error:
            print(f"Without peers: cannot make a network namespace ({error}).", flush=True)
        else:
            install.peers()
            if shutil.which("npm", path=install.search_path()):
                command = wrapper + again
            else:
                print("Without peers: they need Node and npm, or micromamba.", flush=True)
    os.execvp(command[0], command)


def _report(run: Run, targets: list[Target], *, write: bool) -> None:
    parts = {
        "machine": page.machine(with_peers=run.with_peers),
        "figures": report.figures(run.results),
        "targets": report.targets(run.results, targets),
        "wins": report.peer_wins(run.results),
    }
    print("", parts["machine"], parts["figures"], "### Targets", parts["targets"], sep="\n\n")
    if run.with_peers:
        print("\n### Where a peer wins", parts["wins"], sep="\n\n")
    picture = page.PAGE.with_suffix(".svg") if write else install.CACHE / "performance.svg"
    if any(metric in run.results.samples for metric in _CHARTED):
        picture.write_text(chart.draw(run.results, _CHARTED), encoding="utf-8")
        print(f"\nThe chart is in {picture.relative_to(install.CHECKOUT)}.")
    if write:
        page.PAGE.write_text(page.fill(page.PAGE.read_text("utf-8"), parts), encoding="utf-8")


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
