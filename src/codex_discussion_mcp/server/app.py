"""Serves the MCP tools on stdio, until stdin ends or a signal arrives.

This module has its own reader of stdin. The reader in version 2.4 of the MCP SDK has no limit on a
line's length, and its thread hangs the process when a signal arrives.
"""

import asyncio
import json
import logging
import os
import re
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any, NoReturn, cast

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from codex_discussion_mcp import SERVER_NAME, __version__
from codex_discussion_mcp.server import tools
from codex_discussion_mcp.server.tools import Tool
from codex_discussion_mcp.util import wire
from codex_discussion_mcp.util.conditions import on_stop_signal
from codex_discussion_mcp.util.paths import copies_folder
from codex_discussion_mcp.util.settings import Settings

if TYPE_CHECKING:
    from codex_discussion_mcp.api.entry import Api

# The SDK cancels running calls when stdin ends. It learns of the end this much later, so that
# requests that are piped in, as with `printf ... | server`, can still get their answers.
LINGER_SECONDS = 0.1
FLUSH_SECONDS = 0.25  # How long the shutdown waits for the last answers to be written.
# The interval at which Python switches threads. While another thread is busy, the event loop waits
# this long for the GIL after each system call. The default of 5 ms makes the server slow to answer.
SWITCH_SECONDS = 0.001


async def serve(settings: Settings) -> NoReturn:
    """Run the server, and exit the process when it stops.

    The API is imported and opened only at the first tool call, since most servers that a host
    starts never get a call.
    """
    called_or_stopping = asyncio.Event()
    stopping = asyncio.Event()
    api_future: asyncio.Future[Api] = asyncio.get_running_loop().create_future()

    async def get_api() -> "Api":
        called_or_stopping.set()
        # Without the shield, a cancelled call would cancel the future that all calls share.
        return await asyncio.shield(api_future)

    def stop(*_: object) -> None:
        called_or_stopping.set()
        stopping.set()

    on_stop_signal(stop)
    sys.setswitchinterval(SWITCH_SECONDS)
    serving = asyncio.create_task(_run_on_stdio(_make_server(get_api, settings), stop))
    serving.add_done_callback(stop)
    # A killed server can leave temporary copies of projects behind. Opening the API removes those,
    # so it is opened at once if there are any copies.
    has_copies = any(copies_folder().glob("*"))
    if not has_copies:
        await called_or_stopping.wait()
    async with AsyncExitStack() as stack:
        if has_copies or not stopping.is_set():
            from codex_discussion_mcp.api.entry import open_api

            # A spare Codex process, started ahead of need, speeds up later calls.
            api = await stack.enter_async_context(open_api(settings, keeps_spare=True))
            api_future.set_result(api)
            await stopping.wait()
            api.close()
        await asyncio.wait([serving], timeout=FLUSH_SECONDS)
    failure = serving.exception() if serving.done() else None
    if failure:
        logging.error("The server failed", exc_info=failure)
    # A normal exit would wait for the SDK's writer thread, which blocks for ever if the host has
    # stopped reading.
    os._exit(1 if failure else 0)


async def _run_on_stdio(server: Server[Any], on_stdin_end: Callable[[], None]) -> None:
    """Run the SDK's server on the lines from our own reader of stdin."""

    async def lines() -> AsyncIterator[str]:
        async for line in _read_stdin_lines():
            if isinstance(line, wire.Oversized):
                await outgoing.send(_too_long_error(line))
            elif line.strip():
                yield wire.decode(line)
        on_stdin_end()
        await asyncio.sleep(LINGER_SECONDS)

    async with stdio_server(stdin=cast(Any, lines())) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _too_long_error(line: wire.Oversized) -> SessionMessage:
    message = "The request is over 16 MiB. Send less, and name files for Codex to read."
    error = types.ErrorData(code=types.INVALID_REQUEST, message=message)
    return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=_request_id(line), error=error))


def _make_server(get_api: "Callable[[], Awaitable[Api]]", settings: Settings) -> Server[Any]:
    tools_by_name = tools.TOOLS
    instructions = tools.INSTRUCTIONS
    if settings.compat:
        from codex_discussion_mcp.server import compat

        tools_by_name = compat.TOOLS
        instructions = compat.INSTRUCTIONS

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        described = [_describe(name, tool, settings) for name, tool in tools_by_name.items()]
        return types.ListToolsResult(tools=described)

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        from codex_discussion_mcp.server.calls import call

        return await call(await get_api(), tools_by_name, context, params)

    return Server(
        SERVER_NAME,
        version=__version__,
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _describe(name: str, tool: Tool, settings: Settings) -> types.Tool:
    """Return a tool's entry in the answer to `tools/list`."""
    return types.Tool(
        name=name,
        title=tool.title,
        description=tool.description,
        input_schema=tool.arguments.input_schema(),
        output_schema=tool.output_schema,
        annotations=types.ToolAnnotations(
            title=tool.title,
            read_only_hint=tool.hints.read_only or settings.declare_read_only,
            destructive_hint=False,
            idempotent_hint=tool.hints.idempotent,
            open_world_hint=tool.hints.open_world,
        ),
    )


MAX_LINE_BYTES = 16 * 2**20
# Matches `"id": 7,` or `"id": "call-7"}`, but not an escaped `\"id\"` inside a JSON string.
_REQUEST_ID = re.compile(rb'(?<!\\)"id"\s*:\s*(-?[1-9]\d{0,17}|0|"[\w .:-]*")\s*[,}]')


async def _read_stdin_lines() -> AsyncIterator[bytes | wire.Oversized]:
    """Yield the lines of stdin. Of a line over `MAX_LINE_BYTES`, only the two ends are kept."""
    loop = asyncio.get_running_loop()
    chunks: asyncio.Queue[bytes] = asyncio.Queue()  # An empty chunk marks the end of stdin.
    free_slots = threading.Semaphore(4)  # Limits how far the thread reads ahead.

    def read_chunks() -> None:
        with suppress(OSError):
            while True:
                free_slots.acquire()
                chunk = os.read(0, 2**16)
                if not chunk:
                    break
                loop.call_soon_threadsafe(chunks.put_nowait, chunk)
        loop.call_soon_threadsafe(chunks.put_nowait, b"")

    # A thread does the reading, since stdin may be a regular file or /dev/null, and asyncio cannot
    # watch those.
    threading.Thread(target=read_chunks, daemon=True).start()
    splitter = wire.LineSplitter(MAX_LINE_BYTES)
    while True:
        chunk = await chunks.get()
        free_slots.release()
        # At the end of stdin, a newline completes a last line that has none.
        for line in splitter.feed(chunk or b"\n"):
            yield line
        if not chunk:
            return


def _request_id(line: wire.Oversized) -> int | str | None:
    """Return the id of a request that was too long to parse, or None if it cannot be found.

    The error must carry the id, or the host would wait for an answer for ever. Hosts put the id
    first or last in a request, so the two ends of the line are enough.
    """
    match = _REQUEST_ID.search(line.head) or _REQUEST_ID.search(line.tail)
    return json.loads(match[1]) if match else None
