"""No command: serve MCP on stdio."""

import asyncio
from argparse import Namespace
from typing import NoReturn

from codex_discussion_mcp.base.settings import Settings
from codex_discussion_mcp.server.app import serve


def main(settings: Settings, arguments: Namespace) -> NoReturn:
    asyncio.run(serve(settings))
