"""Drives the QUASAR agent's own code in the current folder: INSTALLED init | INSTALLED call TOOL"""

import asyncio
import importlib
import json
import sys
import types
from pathlib import Path

installed, action, *tool = sys.argv[1:]

# These packages' own __init__ files would import the agent's models and all that they need.
for package in ("", ".services", ".services.mcp", ".services.agent", ".services.agent.persistence"):
    name = "backend" + package
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [str(Path(installed, *name.split(".")))]


async def call():
    manager = importlib.import_module("backend.services.mcp.client").MCPManager(Path.cwd())
    try:
        await manager.load_servers()
        tools = [each.name for each in manager.get_all_tools()]
        print(json.dumps({"tools": tools, "result": await manager.execute_tool(*tool, {})}))
    finally:
        await manager.disconnect_all()


if action == "init":
    module = importlib.import_module("backend.services.agent.persistence.project_context")
    module.ProjectContext(Path.cwd()).initialize()
else:
    asyncio.run(call())
