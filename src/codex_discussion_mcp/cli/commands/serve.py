"""Serves MCP on stdin and stdout. This runs when no command is given."""

import asyncio
from argparse import Namespace
from typing import NoReturn

from codex_discussion_mcp.server.app import serve
from codex_discussion_mcp.util.settings import Settings


def main(settings: Settings, arguments: Namespace) -> NoReturn:
    asyncio.run(serve(settings))
