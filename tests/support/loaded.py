"""What each fork of the command would otherwise import and build for itself."""

import gc
from importlib import import_module

import pytest  # noqa: F401 Each fork imports the main module anew.
from pydantic import BaseModel

for name in ("serve", "ask", "review", "install", "uninstall", "show", "hook"):
    import_module(f"codex_discussion_mcp.cli.commands.{name}")
for name in ("codex_discussion_mcp.hooks.review", "codex_discussion_mcp.server.calls"):
    import_module(name)
import_module("anyio._backends._asyncio")

models = BaseModel.__subclasses__()
for model in models:
    models += model.__subclasses__()
    model.model_rebuild(raise_errors=False)
gc.freeze()
