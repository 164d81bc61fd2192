"""The hooks that review a plan, or the agent's own work when it stops.

A host's event goes in, and an answer for the agent or the user comes out. Read `events.py` first.
`calls.py` notes the agent's tool calls, and `tracking.py` gives each change to the agent or to
others. `checkout.py` keeps a snapshot of the files as last reviewed, and `reflog.py` finds what a
pull has brought in. These run at every prompt, so only `review.py` imports a heavy library.
"""
