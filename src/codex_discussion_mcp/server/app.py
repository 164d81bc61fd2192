"""Serves the tools on stdio until stdin ends or a signal comes."""

import asyncio
import itertools
import logging
import os
from collections.abc import AsyncIterator
from typing import Any, NoReturn, cast

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from codex_discussion_mcp import SERVER_NAME, __version__, wire
from codex_discussion_mcp.discussion.paging import Pager
from codex_discussion_mcp.discussion.service import Discussions
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.server import stdin
from codex_discussion_mcp.server.tools import INSTRUCTIONS, TOOLS
from codex_discussion_mcp.server.tools.base import Call, Tool
from codex_discussion_mcp.settings import Settings
from codex_discussion_mcp.tasks import Tasks, on_stop_signal

LINGER_SECONDS = 0.1  # Stdin's end cancels calls in flight; `printf ... | server` wants answers.
FLUSH_SECONDS = 0.25  # For answers that are on their way out.

log = logging.getLogger(__name__)


async def serve(settings: Settings) -> NoReturn:
    discussions = Discussions(settings)
    stop = asyncio.Event()
    on_stop_signal(stop.set)
    serving = Tasks().spawn(_run(_server(discussions), stop))
    serving.add_done_callback(lambda _: stop.set())
    await stop.wait()
    await asyncio.gather(discussions.close(), asyncio.wait([serving], timeout=FLUSH_SECONDS))
    # A normal exit would wait for the SDK's writer thread, which a host that stopped reading holds.
    os._exit(1 if serving.done() and serving.exception() else 0)


async def _run(server: Server[Any], stdin_ended: asyncio.Event) -> None:
    async def lines() -> AsyncIterator[str]:
        async for line in stdin.read_lines():
            if isinstance(line, wire.Oversized):
                await outgoing.send(_too_long(line))
            elif line.strip():
                yield wire.decode(line)
        stdin_ended.set()
        await asyncio.sleep(LINGER_SECONDS)

    async with stdio_server(stdin=cast(Any, lines())) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _too_long(line: wire.Oversized) -> SessionMessage:
    message = "The request is over 16 MiB. Send less, and name files for Codex to read."
    error = types.ErrorData(code=types.INVALID_REQUEST, message=message)
    return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=stdin.request_id(line), error=error))


def _server(discussions: Discussions) -> Server[Any]:
    settings = discussions.settings
    pager = Pager(settings.page_bytes)

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_describe(tool, settings) for tool in TOOLS.values()])

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        session, steps = context.session, itertools.count(1)
        host_name = session.client_params.client_info.name if session.client_params else ""
        call = Call(
            discussions,
            pager,
            host_name,
            lambda doing: session.report_progress(next(steps), message=doing),
        )
        result = await _call(params.name, params.arguments or {}, call)
        return types.CallToolResult(
            content=[types.TextContent(text=wire.encode(result).decode())],
            structured_content=result,
            is_error=result.keys() == {"error"},
        )

    return Server(
        SERVER_NAME,
        version=__version__,
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def _call(name: str, arguments: wire.Json, call: Call) -> wire.Json:
    try:
        if name not in TOOLS:
            message = f"Unknown tool {name[:60]!r}. The tools are: {', '.join(TOOLS)}."
            raise DiscussionError("INVALID_ARGUMENT", message)
        return await TOOLS[name].parse(arguments).run(call)
    except DiscussionError as error:
        return {"error": error.as_json()}
    except Exception as error:
        log.exception("%s failed", name)
        message = f"A fault in this server: {wire.brief(repr(error), 300)}. Its stderr has more."
        return {"error": DiscussionError("INTERNAL_ERROR", message).as_json()}


def _describe(tool: type[Tool], settings: Settings) -> types.Tool:
    return types.Tool(
        name=tool.name,
        title=tool.title,
        description=" ".join((tool.__doc__ or "").split()),
        input_schema=tool.input_schema(),
        annotations=types.ToolAnnotations(
            title=tool.title,
            read_only_hint=tool.hints.read_only or settings.declare_read_only,
            destructive_hint=False,
            idempotent_hint=tool.hints.idempotent,
            open_world_hint=tool.hints.open_world,
        ),
    )
