"""A soak has three rounds. The daemon is killed only in the first, since that would hide a leak;
it is measured at rest after the second and after the third.
"""

import math
import random

import trio

from tests.soak import findings, links, stage
from tests.soak.clients import Conversation, keep_calling
from tests.soak.keepers import Keeper

CLIENTS = [links.socket] * 26 + [links.bridge] * 14 + [links.http] * 10
KEEPERS = [links.socket] * 2 + [links.bridge] * 4 + [links.http] * 4
SLACK = {
    # Each remote server may or may not have a connection kept alive at that moment.
    "descriptors": (findings.DESCRIPTORS, len(stage.REMOTE)),
    # Bounded caches fill, and a rare path may import a module.
    "blocks": (findings.MEMORY, 8000),
    "trimmed": (findings.MEMORY, 4 * 2**20),
}


async def soak(workspace, seconds, seed, *, daemon="gauged.py", patience=60, crowd=CLIENTS):
    """The seed fixes what each party chooses to do, but not how the system interleaves them."""
    scene, dice = stage.Stage(workspace, daemon, patience), random.Random(seed)
    try:
        await scene.start()
        await _round(scene, dice, crowd, 0.4 * seconds, daemon_dies=True)
        await scene.stop()
        await scene.start()
        for share in 0.2, 0.4:
            await _round(scene, dice, crowd, share * seconds)
            await _measure(scene)
    finally:
        with trio.CancelScope(shield=True):
            await scene.stop()
            await scene.see_gone(workspace.processes)
        for remote in scene.remotes.values():
            remote.stop()
    scene.findings.audit(scene.runs())
    for name in set(stage.SERVERS) - scene.seen_shared:
        scene.findings.breach(findings.UNSHARED, name)
    for after in workspace.log().split("hit a bug")[1:]:
        scene.findings.breach(findings.BUGS, after)
    return scene.findings


async def _round(scene, dice, crowd, seconds, *, daemon_dies=False):
    def own_dice():
        return random.Random(dice.random())

    end = trio.current_time() + seconds
    async with trio.open_nursery() as nursery:
        for kind, ways in (Conversation, crowd), (Keeper, KEEPERS):
            for number, connect in enumerate(ways):
                modern = number % 2 == 1
                nursery.start_soon(keep_calling, kind, scene, connect, modern, own_dice(), end)
        nursery.start_soon(scene.make_trouble, stage.SERVER_FAULTS, own_dice(), 0.4, end)
        nursery.start_soon(scene.make_trouble, stage.FILE_FAULTS, own_dice(), 1, end)
        nursery.start_soon(scene.make_trouble, stage.KEEPING_FAULTS, own_dice(), 0.4, end)
        if daemon_dies:
            pause = min(5, seconds / 8)
            nursery.start_soon(scene.make_trouble, stage.DAEMON_FAULTS, own_dice(), pause, end)


async def _measure(scene):
    """With no client left and only fresh processes, so that like meets like."""
    found = scene.findings.at_rest
    most = found[0]["descriptors"] + SLACK["descriptors"][1] if found else math.inf
    await scene.look()
    await scene.control("reload")
    await scene.control("restart", names=[])
    with trio.move_on_after(scene.patience):
        while True:
            await trio.sleep(0.1)
            status = await scene.control("status", memory=False)
            busy = status["clients"] or any(
                row["state"] not in (["idle"] if row["name"] == "lazy" else ["idle", "ready"])
                for row in status["servers"]
            )
            if not busy and scene.daemon.num_fds() <= most:
                break
    found.append({"descriptors": scene.daemon.num_fds()} | await scene.gauge())
    for measure, (promise, slack) in SLACK.items():
        before, after = found[0][measure], found[-1][measure]
        if after > before + slack:
            scene.findings.breach(promise, f"{measure}: {before:,} became {after:,}")
