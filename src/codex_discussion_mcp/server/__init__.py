"""The MCP edge. Nothing else imports `mcp`."""

from pydantic import BaseModel

# The SDK has hundreds of models, of which we use a few. Build each at its first use.
BaseModel.model_config["defer_build"] = True
