"""Starts and continues discussions with Codex.

A discussion is a Codex thread (a conversation) that this server started. A turn is one message with
its answer. A child is one `codex app-server` process, and a thread must be loaded into a child
before it can take a turn.

A caller gives a request to the `Registry`, and gets back a `Turn` that it can wait on. Each
discussion in use is run by one task, its `Runner`. Read `runner.py` first, then `loading.py` and
`session.py`. Whatever is specific to one kind of turn, such as a review, is in a `TurnHandler`.
"""
