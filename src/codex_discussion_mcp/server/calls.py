"""Runs one MCP tool call: parses its arguments, reports its progress, and encodes its result."""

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

# The largest result for a host, by its client name. If a result is over 4,096 bytes, Antigravity
# gives its model only the path of a file with that result.
HOST_RESULT_BYTES = {"antigravity-client": 4000}
HEARTBEAT_SECONDS = 10  # Some hosts give up on a call that sends no progress.


async def call(
    api: Api,
    tools: dict[str, Tool],
    context: ServerRequestContext[Any],
    params: types.CallToolRequestParams,
) -> types.CallToolResult | types.InputRequiredResult:
    """Run the tool that `params` names. An exception is returned as an error result."""
    try:
        tool = tools.get(params.name)
        if not tool:
            raise invalid(f"Unknown tool {params.name[:60]!r}. The tools are: {', '.join(tools)}.")
        request = await api.with_full_ids(tool.arguments.parse(params.arguments or {}))
        root = None
        if request.needs_a_project and not api.settings.cwd:
            root = await root_of_host(context, params)
        if isinstance(root, types.InputRequiredResult):
            return root
        result = await tool.run(api, request, _make_caller(context, root))
        return _to_mcp_result(result)
    except Exception as error:
        failure = Failure(error=Problem.of(reportable(error)))
        if api.settings.compat:
            return _to_mcp_result(compat.error_result(failure))
        return _to_mcp_result(failure)


def _to_mcp_result(result: Result) -> types.CallToolResult:
    """Encode a result as structured content and as text, since hosts differ in which they use."""
    content = result.as_json()
    if isinstance(result, compat.CompatResult):
        text = result.content
        is_error = result.is_error
    else:
        text = wire.encode(content).decode()
        is_error = isinstance(result, Failure)
    return types.CallToolResult(
        content=[types.TextContent(text=text)], structured_content=content, is_error=is_error
    )


def _make_caller(context: ServerRequestContext[Any], root: Path | None) -> Caller:
    """Describe the host to the API: its limits, its root, and a callback for progress."""
    session = context.session
    progress_counter = itertools.count(1)
    last_message = ""
    next_heartbeat = 0.0

    async def report(activities: list[Activity]) -> None:
        """Send a progress notification if the message has changed or a heartbeat is due."""
        nonlocal last_message, next_heartbeat
        distinct_texts = dict.fromkeys(map(str, activities))
        message = "; ".join(distinct_texts)
        if len(activities) > 1:
            message = f"{len(activities)} running; {message}"
        if message != last_message or time.monotonic() >= next_heartbeat:
            last_message = message
            next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
            await session.report_progress(next(progress_counter), message=message)

    host = session.client_params.client_info.name if session.client_params else ""
    max_wait = timing.HOST_WAITS.get(host, timing.OTHER_HOSTS_WAIT)
    return Caller(max_wait, report, max_bytes=HOST_RESULT_BYTES.get(host), is_host=True, root=root)
