"""The client for Codex's JSON-RPC protocol, and the readers of Codex's files.

No other package knows the protocol's method names or its JSON. In Codex's terms, a thread is a
conversation, and a turn is one message with its answer.

Read `client.py` first, which has a typed method for each request. `isolation.py` has the settings
that keep a thread read-only.
"""
