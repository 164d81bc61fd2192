from codex_discussion_mcp.cli import main

main()
