"""Takes one prompt in Antigravity's engine, which reads no config file.

Its arguments are the model's address and the file that `install antigravity` wrote.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import google.antigravity as sdk
from google.antigravity.hooks.policy import allow_all


def servers_in(file):
    for name, entry in json.loads(Path(file).read_text())["mcpServers"].items():
        seconds = entry.pop("timeoutSeconds")
        yield sdk.types.McpStdioServer(name=name, timeout_seconds=seconds, **entry)


async def take_prompt(address, file):
    scripted = sdk.models.GeminiAPIEndpoint(base_url=address, api_key="dummy")
    text = sdk.models.ModelTarget(name="gemini-3-flash", endpoint=scripted)
    # Without this one, it asks for a real key.
    image = sdk.models.ModelTarget(
        name="none", endpoint=scripted, types=[sdk.models.ModelType.IMAGE]
    )
    config = sdk.LocalAgentConfig(
        workspaces=[os.getcwd()],
        mcp_servers=list(servers_in(file)),
        models=[text, image],
        policies=[allow_all()],
    )
    async with sdk.Agent(config) as agent:
        response = await agent.chat("go")
        await response.text()


asyncio.run(take_prompt(*sys.argv[1:]))
