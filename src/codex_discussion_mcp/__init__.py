"""Read-only discussions with Codex, over MCP. The modules are private; use the command."""

__version__ = "0.5.0"

COMMAND = "codex-discussion-mcp"
SERVER_NAME = "codex-discussion"
COMPAT_NAME = "codex"  # What skills call the server that `--compat` replaces.
# Set for every process that we start, and inherited by whatever those start.
MARKER_VARIABLE = "CODEX_DISCUSSION_PROCESS"
