"""The MCP edge: a host's calls go in, and go on to `api`. Nothing else imports `mcp`.

Read `tools.py` first, which is the table of tools. `app.py` serves it on stdio.
"""

from pydantic import BaseModel

# The SDK has hundreds of models, of which we use a few. Build each at its first use.
BaseModel.model_config["defer_build"] = True
