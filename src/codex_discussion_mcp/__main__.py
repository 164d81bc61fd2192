"""Runs the command line for `python -m codex_discussion_mcp`."""

from codex_discussion_mcp.cli import main

main()
