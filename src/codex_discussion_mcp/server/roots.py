"""Asks the host for its MCP root, the folder that it works in, to use as the default project.

The server's own working directory is fixed at its start. The root also follows the agent when that
moves into a git worktree.
"""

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

ANSWER_SECONDS = 10  # How long to wait for the host's list of roots.
# From this version of MCP on, a server cannot send requests. It returns its question as the call's
# result instead, and the host repeats the call with the answer.
_WITHOUT_REQUESTS_SINCE = "2026-07-28"


# The SDK's own class for a root accepts only a URL, but Cursor is reported to send a plain path.
class _Root(BaseModel):
    uri: str


class _Roots(BaseModel):
    roots: list[_Root]


async def root_of_host(
    context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> Path | types.InputRequiredResult | None:
    """Return the folder of the host's first root, or None if the host names no root.

    An `InputRequiredResult` is the question for the roots, and the caller must return it to the
    host. Raise INVALID_ARGUMENT if the root is not a usable folder.
    """
    session = context.session
    answer: object = (params.input_responses or {}).get("roots")
    if not (session.client_capabilities and session.client_capabilities.roots):
        return None
    if context.protocol_version < _WITHOUT_REQUESTS_SINCE:
        with suppress(MCPError, TimeoutError):
            async with asyncio.timeout(ANSWER_SECONDS):
                answer = await session.send_request(types.ListRootsRequest(), _Roots)
    elif not params.request_state:  # The host has not been asked yet.
        # `params` is optional, but the host Antigravity fails on a request without it.
        question = types.ListRootsRequest(params=types.RequestParams())
        return types.InputRequiredResult(input_requests={"roots": question}, request_state="asked")
    if not (isinstance(answer, types.ListRootsResult | _Roots) and answer.roots):
        return None
    address = str(answer.roots[0].uri)
    try:
        path = address if address.startswith("/") else unquote(urlsplit(address).path)
        return existing_folder(path)
    except ValueError as error:
        # Falling back to the server's working directory could show Codex the wrong project.
        raise invalid(
            f"The host's root, the folder that it works in, cannot be the project: {error}. "
            "Give cwd, the project's absolute path."
        ) from None
