"""The MCP edge. Nothing else imports `mcp`."""
