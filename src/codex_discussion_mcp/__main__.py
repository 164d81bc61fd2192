from codex_discussion_mcp.cli.entry import main

main()
