"""The hooks that review a plan, or the agent's own work when it stops.

A host's event goes in, and an answer for the agent or the user comes out. Read `events.py` first.
`checkout.py` keeps the state up to which the work is accounted for. What git has brought in since
is found by `foreign.py`, and taken out line by line by `ownership.py`. These run at every prompt,
so they import no heavy library.
"""
