import json
import os
import subprocess
import sys
import tomllib

import pytest

from quasard.config import jsonc


class Desk:
    """A scratch home with a project in it, where the real quasarctl runs."""

    def __init__(self, root):
        self.home = root / "hôme"
        self.project = self.home / "a project"
        self.project.mkdir(parents=True)
        self.ours = self.home / ".quasar" / "mcp.json"
        self.env = {"HOME": str(self.home), "PATH": os.environ["PATH"], "SHELL": "/bin/sh"}

    def command(self, *args):
        return [sys.executable, "-m", "quasard.ctl.main", *args]

    def run(self, *args, code=0, answer=""):
        done = subprocess.run(
            self.command(*args),
            cwd=self.project,
            env=self.env,
            input=answer,
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            content = json.dumps(content, indent=2)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def read(self, path):
        text = jsonc.decode(path.read_bytes())[0]
        return tomllib.loads(text) if path.suffix == ".toml" else jsonc.parse(text)

    def servers(self):
        return self.read(self.ours)["mcpServers"]

    def snapshot(self):
        files = (path for path in self.home.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files if ".local" not in path.parts}

    def git(self, folder, *args):
        subprocess.run(["git", *args], cwd=folder, env=self.env, check=True, capture_output=True)


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path.resolve())
