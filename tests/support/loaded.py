"""What each fork of the command would otherwise import and build for itself."""

import gc
import sys
from dataclasses import is_dataclass
from importlib import import_module

import pytest  # noqa: F401 Each fork imports the main module anew.
from pydantic import BaseModel

from codex_discussion_mcp.cli import entry
from codex_discussion_mcp.codex.values import CodexTurn, Model, Page, Thread
from codex_discussion_mcp.store.rows import Row
from codex_discussion_mcp.util import values
from codex_discussion_mcp.util.wire import Json

for name in ("serve", "ask", "review", "install", "uninstall", "show", "hook"):
    import_module(f"codex_discussion_mcp.cli.commands.{name}")
for name in ("codex_discussion_mcp.hooks.review", "codex_discussion_mcp.server.calls"):
    import_module(name)
import_module("anyio._backends._asyncio")
import_module("unittest.mock")

models = BaseModel.__subclasses__()
for model in models:
    models += model.__subclasses__()
    model.model_rebuild(raise_errors=False)
# pydantic builds the parser of each of our classes at its first use.
for module in [each for name, each in sys.modules.items() if name.startswith("codex_discussion")]:
    for shape in vars(module).values():
        is_parsed = isinstance(shape, type) and issubclass(shape, (values.Value, Row))
        if is_parsed and is_dataclass(shape):
            values._adapter(shape)
for entry_type in (CodexTurn, Json, Model, Thread):
    values._adapter(Page[entry_type])
entry._parser(entry.server_options())  # argparse compiles patterns and looks for translations.
gc.freeze()
gc.set_threshold(100_000)  # A fork is short-lived, and collecting takes a tenth of its CPU.
