"""Read-only discussions with Codex, over MCP. The modules are private; use the command."""

__version__ = "0.6.0"

COMMAND = "codex-discussion-mcp"
SERVER_NAME = "codex-discussion"
# With `--compat` this server stands in for `codex mcp-server`, which skills call by this name.
COMPAT_NAME = "codex"
# This variable is set for Codex and for sandboxed commands, and their descendants inherit it. We
# use it to find processes that have left their parent, and to keep a review from starting another.
MARKER_VARIABLE = "CODEX_DISCUSSION_PROCESS"
