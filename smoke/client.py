"""What every mode of the smoke test does as an MCP client."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from mcp import Client, StdioServerParameters

from scripted_model import Json

TURN_SECONDS = 600


class SmokeError(Exception):
    pass


def check(holds: object, claim: str) -> None:
    if not holds:
        raise SmokeError(f"expected that {claim}")
    print(f"ok: {claim}")


@asynccontextmanager
async def connect(command: list[str], env: Mapping[str, str], cwd: Path) -> AsyncIterator[Client]:
    server = StdioServerParameters(command=command[0], args=command[1:], env=dict(env), cwd=cwd)
    async with Client(server) as client:
        tools = (await client.list_tools()).tools
        print("tools:", ", ".join(tool.name for tool in tools))
        yield client


async def call(client: Client, tool: str, **arguments: object) -> Json:
    result = await client.call_tool(tool, arguments)
    content: Json = result.structured_content
    if result.is_error:
        raise SmokeError("{code}: {message}".format(**content["error"]))
    return content


async def take_turn(client: Client, tool: str, message: str, **arguments: object) -> Json:
    print(f"> {message}")
    return await ended(client, await call(client, tool, message=message, **arguments))


async def ended(client: Client, turn: Json) -> Json:
    async with asyncio.timeout(TURN_SECONDS):
        while "answer" not in turn:
            waited = await call(client, "discussion_wait", discussionIds=[turn["discussionId"]])
            (turn,) = waited["results"]
            if "error" in turn:
                raise SmokeError("{code}: {message}".format(**turn["error"]))
    if turn["status"] != "completed":
        raise SmokeError(f"the turn ended as {turn['status']}")
    print(f"< {turn['answer']}  [{turn['model']}, {turn['effort']}]")
    return turn
