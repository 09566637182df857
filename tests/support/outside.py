"""Servers and clients that others wrote, installed on first use into the ignored `.cache/`.

Each function gives an entry for mcp.json, or a path, and skips the test if Node is missing.
`python -m tests.support.outside` installs everything ahead of a run, which then needs no network.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CACHE = Path(__file__).parents[2] / ".cache" / "outside"
NODE_SERVERS = {"everything": "2026.8.31", "filesystem": "2026.8.31", "memory": "2026.8.31"}
NODE_CLIENTS = ("@modelcontextprotocol/sdk@1.32.3", "@modelcontextprotocol/client@2.6.0")
# Each is installed alone, with the dependencies that it would choose. The last part is its script.
NODE_PROGRAMS = {
    "git-mcp-server": ("@cyanheads/git-mcp-server", "2.15.3", "dist/index.js"),
    "mcp-remote": ("mcp-remote", "0.18.3", "dist/proxy.js"),
    "desktop-commander": ("@wonderwhy-er/desktop-commander", "0.3.5", "dist/index.js"),
    "thinking": ("@modelcontextprotocol/server-sequential-thinking", "2026.8.31", "dist/index.js"),
}
AGENT = "quasar-ai==2.0.1"
VENVS = {
    "time": ("mcp-server-time==2026.10.19",),
    "git": ("mcp-server-git==2026.10.19",),
    "motherduck": ("mcp-server-motherduck==1.1.0",),
    "mcp-1.9": ("mcp==1.9.0", "pydantic==2.11.9"),  # It imports what later pydantics lack.
}

# Taken before any test swaps HOME: the installers need the person's registry settings.
_INSTALLING = dict(os.environ)
_NPM_CACHE = {"npm_config_cache": str(CACHE / "npm"), "npm_config_update_notifier": "false"}


def installed(name, pins, install):
    """The folder that `install(folder)` has filled, once for these pins, whoever asks first."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(pins).encode()).hexdigest()[:8]}"
    if not (done := folder / ".installed").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                install(folder)
                done.touch()
    return folder


def _run(folder, *command):
    done = subprocess.run(
        command,
        cwd=folder,
        env=_INSTALLING | _NPM_CACHE,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def _tool(name):
    return shutil.which(name, path=_INSTALLING["PATH"]) or pytest.skip(f"needs Node.js's {name}")


def node():
    """The path of `node`."""
    return _tool("node")


def npm_packages(name, *pins):
    """A folder whose `node_modules` holds these packages."""
    npm = _tool("npm")
    flags = ("--prefix", ".", "--ignore-scripts", "--no-audit", "--no-fund")
    return installed(name, pins, lambda folder: _run(folder, npm, "install", *flags, *pins))


def _package(server):
    return f"@modelcontextprotocol/server-{server}@{NODE_SERVERS[server]}"


def node_modules():
    """Holds the three servers and both TypeScript SDKs: `createRequire` finds them from here."""
    return npm_packages("node", *map(_package, NODE_SERVERS), *NODE_CLIENTS) / "node_modules"


def node_server(server, *arguments, **fields):
    """An entry for "everything", "filesystem" or "memory", run by `node` itself."""
    script = node_modules() / f"@modelcontextprotocol/server-{server}/dist/index.js"
    return {"command": node(), "args": [str(script), *map(str, arguments)], **fields}


def node_program(name, *arguments, **fields):
    """An entry for one of `NODE_PROGRAMS`. Some phone home: run those with no network."""
    package, version, script = NODE_PROGRAMS[name]
    script = npm_packages(name, f"{package}@{version}") / "node_modules" / package / script
    return {"command": node(), "args": [str(script), *map(str, arguments)], **fields}


def npx_server(server, *arguments, env=None, **fields):
    """The same through `npx -y`, as READMEs have it: a tree of three processes, offline."""
    npx, package = _tool("npx"), _package(server)

    def install(folder):
        _run(folder, npx, "-y", "--package", package, "--call", "true")
        # npm files its cache under the registry's address, which a scratch home does not know.
        (folder / "registry").write_text(_run(folder, _tool("npm"), "config", "get", "registry"))

    registry = (installed("npx", package, install) / "registry").read_text().strip()
    offline = _NPM_CACHE | {
        "npm_config_offline": "true",
        "npm_config_registry": registry,
        "PATH": os.pathsep.join([os.path.dirname(node()), os.defpath]),
    }
    arguments = ["-y", package, *map(str, arguments)]
    return {"command": npx, "args": arguments, "env": offline | (env or {}), **fields}


def python(name):
    """The interpreter of one of `VENVS`."""

    def install(folder):
        _run(folder, sys.executable, "-m", "venv", "--without-pip", folder)
        pip = (sys.executable, "-m", "pip", "--python", folder / "bin" / "python")
        _run(folder, *pip, "install", *VENVS[name])

    return str(installed(name, (sys.version, VENVS[name]), install) / "bin" / "python")


def python_program(name, *arguments, **fields):
    """An entry for "git" or "motherduck", run by the script that its package installs."""
    script = Path(python(name)).with_name(VENVS[name][0].partition("==")[0])
    return {"command": str(script), "args": list(map(str, arguments)), **fields}


def time_server(**fields):
    """An entry for mcp-server-time."""
    arguments = ["-m", "mcp_server_time", "--local-timezone", "UTC"]
    return {"command": python("time"), "args": arguments, **fields}


def quasar_agent():
    """The QUASAR agent's files, without the many packages that its MCP client does not need."""
    pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary", ":all:")
    return installed("agent", AGENT, lambda folder: _run(folder, *pip, "--target", ".", AGENT))


def main():
    for name in VENVS:
        print(python(name))
    print(quasar_agent())
    try:
        print(node_modules())
        for server in NODE_SERVERS:
            print("npx", *npx_server(server)["args"])
        for name in NODE_PROGRAMS:
            print(*node_program(name)["args"])
    except pytest.skip.Exception as reason:
        sys.exit(f"not installed: {reason}")


if __name__ == "__main__":
    main()
