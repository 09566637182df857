"""quasard with one bug for each of the soak's checks to find, except the checks of kept values."""

import itertools
import os
import re
import runpy
import subprocess
from pathlib import Path

from loguru import logger

from quasard.host.posix.channel import FdChannel
from quasard.routing.servers import keys

write, turns, kept = FdChannel.write, itertools.count(), []
scope = keys.effective_scope


def error(reply, code):
    identifier = re.search(rb'"id": ?(\d+)', reply)[1]
    return b'{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":"no"}}\n' % (identifier, code)


def misbehave(channel, data):
    turn = next(turns) % 10
    if data.startswith(b"{") and b'"tools/call"' in data and turn == 0:
        data += data
    elif data.startswith(b"{") and rb"\"token\": \"soak-" in data:
        kept.append([float(number) for number in range(2000)])
        os.dup(2)
        if turn == 1:
            data = b""
        elif turn == 2:
            data += data
        elif turn == 3:
            data = data.replace(b"soak-", b"soak-1")
        elif turn == 4:
            data = error(data, 1001)
        elif turn == 5:
            data = error(data, 1005)
        if len(kept) == 1:
            logger.error("this hit a bug")
            command = ["sh", "-c", "sleep 600 &"]
            subprocess.run(command, start_new_session=True, stdout=subprocess.DEVNULL, check=True)
    if data:
        write(channel, data)


FdChannel.write = misbehave
keys.effective_scope = lambda spec, facts: "client" if spec.name == "dual" else scope(spec, facts)
runpy.run_path(str(Path(__file__).with_name("gauged.py")))
