"""Opens a discussion, and runs it in the one task that owns it.

A request goes in, and a `Turn` comes out that callers can wait on. Read `runner.py` first, then
`loading.py` and `session.py`. What is particular to a kind of turn belongs to its `TurnHandler`.
"""
