"""Serves the tools on stdio until stdin ends or a signal comes."""

import asyncio
import itertools
import logging
import os
import time
from collections.abc import AsyncIterator
from typing import Any, NoReturn, cast

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from codex_discussion_mcp import SERVER_NAME, __version__, timing, wire
from codex_discussion_mcp.api.entry import Api, open_api
from codex_discussion_mcp.api.results import Activity, Failure, Problem, Result
from codex_discussion_mcp.api.waiting import Caller
from codex_discussion_mcp.errors import invalid, reportable
from codex_discussion_mcp.server import compat, stdin, tools
from codex_discussion_mcp.server.tools import Tool
from codex_discussion_mcp.settings import Settings
from codex_discussion_mcp.signals import on_stop_signal

LINGER_SECONDS = 0.1  # Stdin's end cancels calls in flight; `printf ... | server` wants answers.
FLUSH_SECONDS = 0.25  # For answers that are on their way out.
HEARTBEAT_SECONDS = 10  # Some hosts give up on a call that sends no progress.


async def serve(settings: Settings) -> NoReturn:
    stop = asyncio.Event()
    on_stop_signal(stop.set)
    async with open_api(settings, keeps_spare=True) as api:
        serving = asyncio.create_task(_run(_server(api, settings), stop))
        serving.add_done_callback(lambda _: stop.set())
        await stop.wait()
        api.close()
        await asyncio.wait([serving], timeout=FLUSH_SECONDS)
    if failure := serving.done() and serving.exception():
        logging.error("The server failed", exc_info=failure)
    # A normal exit would wait for the SDK's writer thread, which a host that stopped reading holds.
    os._exit(1 if failure else 0)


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


def _server(api: Api, settings: Settings) -> Server[Any]:
    table = compat.TOOLS if settings.compat else tools.TOOLS

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        described = [_describe(name, tool, settings) for name, tool in table.items()]
        return types.ListToolsResult(tools=described)

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            if not (tool := table.get(params.name)):
                names = ", ".join(table)
                raise invalid(f"Unknown tool {params.name[:60]!r}. The tools are: {names}.")
            request = tool.arguments.parse(params.arguments or {})
            return _reply(await tool.run(api, request, _caller(context)))
        except Exception as error:
            failure = Failure(error=Problem.of(reportable(error)))
            return _reply(compat.refusal(failure) if settings.compat else failure)

    return Server(
        SERVER_NAME,
        version=__version__,
        instructions=compat.INSTRUCTIONS if settings.compat else tools.INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _reply(result: Result) -> types.CallToolResult:
    content = result.as_json()
    if isinstance(result, compat.Said):
        text, is_error = result.content, result.is_error
    else:
        text, is_error = wire.encode(content).decode(), isinstance(result, Failure)
    return types.CallToolResult(
        content=[types.TextContent(text=text)], structured_content=content, is_error=is_error
    )


def _caller(context: ServerRequestContext[Any]) -> Caller:
    session, steps = context.session, itertools.count(1)
    reported, heartbeat = "", 0.0

    async def report(activities: list[Activity]) -> None:
        nonlocal reported, heartbeat
        doing = "; ".join(dict.fromkeys(map(str, activities)))
        if len(activities) > 1:
            doing = f"{len(activities)} running; {doing}"
        if doing != reported or time.monotonic() >= heartbeat:
            reported, heartbeat = doing, time.monotonic() + HEARTBEAT_SECONDS
            await session.report_progress(next(steps), message=doing)

    host = session.client_params.client_info.name if session.client_params else ""
    return Caller(timing.HOST_WAITS.get(host, timing.OTHER_HOSTS_WAIT), report)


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
