"""The hooks that review a plan, or the agent's own work when it stops.

A host's event goes in, and an answer for the agent or the user comes out. Read `events.py` first.
`checkout.py` keeps a snapshot of the files as last reviewed. `reflog.py` finds what git has
brought in since, and `ownership.py` takes those lines out. These run at every prompt,
so they import no heavy library.
"""
