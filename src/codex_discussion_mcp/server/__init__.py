"""The MCP server, which passes a host's tool calls on to the package `api`.

A host is the agent program that starts this server, such as Claude Code. No other package imports
the MCP SDK, `mcp`. Read `tools.py` first, which lists the tools. `app.py` serves them on stdio.
"""

from pydantic import BaseModel

# The MCP SDK defines hundreds of pydantic models, and we use only a few. To start faster, have
# pydantic build each model when it is first used, and not when it is imported.
BaseModel.model_config["defer_build"] = True
