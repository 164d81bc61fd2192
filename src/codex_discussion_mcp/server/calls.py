"""One call of a tool: its arguments in, progress meanwhile, and its result out."""

import itertools
import time
from pathlib import Path
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext

from codex_discussion_mcp.api.entry import Api
from codex_discussion_mcp.api.results import Activity, Failure, Problem, Result
from codex_discussion_mcp.api.waiting import Caller
from codex_discussion_mcp.server import compat
from codex_discussion_mcp.server.roots import root_of_host
from codex_discussion_mcp.server.tools import Tool
from codex_discussion_mcp.util import timing, wire
from codex_discussion_mcp.util.errors import invalid, reportable

# Antigravity gives its model the path of a file in place of a result over 4,096 bytes.
HOST_RESULT_BYTES = {"antigravity-client": 4000}
HEARTBEAT_SECONDS = 10  # Some hosts give up on a call that sends no progress.


async def call(
    api: Api,
    table: dict[str, Tool],
    context: ServerRequestContext[Any],
    params: types.CallToolRequestParams,
) -> types.CallToolResult | types.InputRequiredResult:
    try:
        tool = table.get(params.name)
        if not tool:
            raise invalid(f"Unknown tool {params.name[:60]!r}. The tools are: {', '.join(table)}.")
        request = await api.with_full_ids(tool.arguments.parse(params.arguments or {}))
        root = None
        if request.needs_a_project and not api.settings.cwd:
            root = await root_of_host(context, params)
        if isinstance(root, types.InputRequiredResult):
            return root
        return _reply(await tool.run(api, request, _caller(context, root)))
    except Exception as error:
        failure = Failure(error=Problem.of(reportable(error)))
        return _reply(compat.refusal(failure) if api.settings.compat else failure)


def _reply(result: Result) -> types.CallToolResult:
    content = result.as_json()
    if isinstance(result, compat.CompatResult):
        text, is_error = result.content, result.is_error
    else:
        text, is_error = wire.encode(content).decode(), isinstance(result, Failure)
    return types.CallToolResult(
        content=[types.TextContent(text=text)], structured_content=content, is_error=is_error
    )


def _caller(context: ServerRequestContext[Any], root: Path | None) -> Caller:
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
    max_wait = timing.HOST_WAITS.get(host, timing.OTHER_HOSTS_WAIT)
    return Caller(max_wait, report, max_bytes=HOST_RESULT_BYTES.get(host), is_host=True, root=root)
