"""Servers on the official SDKs, each at a URL on loopback."""

import os
import subprocess
import sys
import threading
from pathlib import Path

from tests.support import outside

HERE = Path(__file__).parent


class RealServer:
    """`sdk` is "python" or "typescript"; `form` is "streamable", "sse" or (Python) "stateless"."""

    def __init__(self, sdk, form):
        self.sdk, self.form, self.port = sdk, form, 0
        self.start()
        path = "/sse" if (sdk, form) == ("typescript", "sse") else "/mcp"
        self.url = f"http://127.0.0.1:{self.port}{path}"

    def start(self):
        """On the same port as before, if it has run."""
        if self.sdk == "python":
            script = HERE / "python_server.py"
            command = [sys.executable, "-W", "ignore", script, self.form, str(self.port)]
        else:
            entry = outside.node_server(
                "everything", "sse" if self.form == "sse" else "streamableHttp"
            )
            command = [entry["command"], "--import", HERE / "loopback.mjs", *entry["args"]]
        # Without HOME, by which a workspace tells the processes that it must not leave behind.
        env = {"PATH": os.defpath, "PORT": str(self.port)}
        self._process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)
        lines = self._process.stdout
        self.port = int(next(line for line in lines if line.startswith("port ")).split()[1])
        self._drain = threading.Thread(target=lines.read)
        self._drain.start()

    def stop(self):
        self._process.kill()
        self._process.wait()
        self._drain.join()
        self._process.stdout.close()
