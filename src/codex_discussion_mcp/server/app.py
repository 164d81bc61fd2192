"""Serves the tools on stdio until stdin ends or a signal comes.

It reads stdin itself: the reader of `mcp` 2.4 has no size limit, and hangs when a signal arrives.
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

LINGER_SECONDS = 0.1  # Stdin's end cancels calls in flight; `printf ... | server` wants answers.
FLUSH_SECONDS = 0.25  # For answers that are on their way out.
SWITCH_SECONDS = 0.001  # Beside a busy thread, the event loop waits this long at each system call.


async def serve(settings: Settings) -> NoReturn:
    """The API is imported at the first call: most servers that a host starts never get one."""
    wake, stop = asyncio.Event(), asyncio.Event()
    opened: asyncio.Future[Api] = asyncio.get_running_loop().create_future()

    async def get_api() -> "Api":
        wake.set()
        return await asyncio.shield(opened)

    def end(*_: object) -> None:
        wake.set()
        stop.set()

    on_stop_signal(end)
    sys.setswitchinterval(SWITCH_SECONDS)
    serving = asyncio.create_task(_run(_server(get_api, settings), end))
    serving.add_done_callback(end)
    has_copies = any(copies_folder().glob("*"))  # Opening the API removes those of killed servers.
    if not has_copies:
        await wake.wait()
    async with AsyncExitStack() as stack:
        if has_copies or not stop.is_set():
            from codex_discussion_mcp.api.entry import open_api

            opened.set_result(await stack.enter_async_context(open_api(settings, keeps_spare=True)))
            await stop.wait()
            opened.result().close()
        await asyncio.wait([serving], timeout=FLUSH_SECONDS)
    failure = serving.done() and serving.exception()
    if failure:
        logging.error("The server failed", exc_info=failure)
    # A normal exit would wait for the SDK's writer thread, which a host that stopped reading holds.
    os._exit(1 if failure else 0)


async def _run(server: Server[Any], on_stdin_end: Callable[[], None]) -> None:
    async def lines() -> AsyncIterator[str]:
        async for line in read_lines():
            if isinstance(line, wire.Oversized):
                await outgoing.send(_too_long(line))
            elif line.strip():
                yield wire.decode(line)
        on_stdin_end()
        await asyncio.sleep(LINGER_SECONDS)

    async with stdio_server(stdin=cast(Any, lines())) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _too_long(line: wire.Oversized) -> SessionMessage:
    message = "The request is over 16 MiB. Send less, and name files for Codex to read."
    error = types.ErrorData(code=types.INVALID_REQUEST, message=message)
    return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=request_id(line), error=error))


def _server(get_api: "Callable[[], Awaitable[Api]]", settings: Settings) -> Server[Any]:
    table, instructions = tools.TOOLS, tools.INSTRUCTIONS
    if settings.compat:
        from codex_discussion_mcp.server import compat

        table, instructions = compat.TOOLS, compat.INSTRUCTIONS

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        described = [_describe(name, tool, settings) for name, tool in table.items()]
        return types.ListToolsResult(tools=described)

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        from codex_discussion_mcp.server.calls import call

        return await call(await get_api(), table, context, params)

    return Server(
        SERVER_NAME,
        version=__version__,
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _describe(name: str, tool: Tool, settings: Settings) -> types.Tool:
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
_REQUEST_ID = re.compile(rb'(?<!\\)"id"\s*:\s*(-?[1-9]\d{0,17}|0|"[\w .:-]*")\s*[,}]')


async def read_lines() -> AsyncIterator[bytes | wire.Oversized]:
    loop = asyncio.get_running_loop()
    chunks: asyncio.Queue[bytes] = asyncio.Queue()
    room = threading.Semaphore(4)

    def pump() -> None:
        with suppress(OSError):
            while room.acquire() and (chunk := os.read(0, 2**16)):
                loop.call_soon_threadsafe(chunks.put_nowait, chunk)
        loop.call_soon_threadsafe(chunks.put_nowait, b"")

    # A thread, since asyncio cannot watch a regular file or /dev/null.
    threading.Thread(target=pump, daemon=True).start()
    splitter = wire.LineSplitter(MAX_LINE_BYTES)
    while True:
        chunk = await chunks.get()
        room.release()
        for line in splitter.feed(chunk or b"\n"):  # The last line may lack its end.
            yield line
        if not chunk:
            return


def request_id(line: wire.Oversized) -> int | str | None:
    """The id of a request that was too long to parse.

    Without it the host would wait for ever. Hosts put it first or last.
    """
    match = _REQUEST_ID.search(line.head) or _REQUEST_ID.search(line.tail)
    return json.loads(match[1]) if match else None
