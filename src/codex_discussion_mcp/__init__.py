"""Read-only discussions with Codex, over MCP. The modules are private; use the command."""

__version__ = "0.2.0"

COMMAND = "codex-discussion-mcp"
SERVER_NAME = "codex-discussion"
COMPAT_NAME = "codex"  # What skills call the server that `--compat` replaces.
