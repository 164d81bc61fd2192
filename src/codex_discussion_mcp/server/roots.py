"""Asks the host for its root, which follows the agent into a worktree. Our own folder does not."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.settings import existing_folder

ANSWER_SECONDS = 10
# From this revision on a server sends no requests. It has the host repeat the call with the answer.
_WITHOUT_REQUESTS_SINCE = "2026-07-28"


class _Root(BaseModel):
    uri: str  # The SDK's own class takes only a URL, and Cursor is reported to send a bare path.


class _Roots(BaseModel):
    roots: list[_Root]


async def root_of_host(
    context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> Path | types.InputRequiredResult | None:
    """None if the host has no root."""
    session = context.session
    answer: object = (params.input_responses or {}).get("roots")
    if not (session.client_capabilities and session.client_capabilities.roots):
        return None
    if context.protocol_version < _WITHOUT_REQUESTS_SINCE:
        with suppress(MCPError, TimeoutError):
            async with asyncio.timeout(ANSWER_SECONDS):
                answer = await session.send_request(types.ListRootsRequest(), _Roots)
    elif not params.request_state:
        # Antigravity's engine fails on a request that has no `params`.
        asked: types.InputRequests = {"roots": types.ListRootsRequest(params=types.RequestParams())}
        return types.InputRequiredResult(input_requests=asked, request_state="asked")
    if not (isinstance(answer, types.ListRootsResult | _Roots) and answer.roots):
        return None
    address = str(answer.roots[0].uri)
    try:
        is_bare_path = address.startswith("/")
        return existing_folder(address if is_bare_path else unquote(urlsplit(address).path))
    except ValueError as error:  # Our own folder would be another project.
        raise invalid(f"The host's root cannot be the project: {error}. Give cwd.") from None
