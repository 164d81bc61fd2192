"""Read-only discussions with Codex, over MCP. The modules are private; use the command."""

__version__ = "0.1.0"

COMMAND = "codex-discussion-mcp"
SERVER_NAME = "codex-discussion"
