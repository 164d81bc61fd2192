"""The hooks that review a plan, or the agent's own work when it stops.

Read `machine.py` first: it takes every decision, and has no I/O. `runner.py` gives it the host's
events and carries out its actions. `wording.py` words a review's outcome. A tool event does not
reach the machine at once: `calls.py` writes the files that it changed into a journal. At a prompt
or a stop, `checkout.py` reads the files with git, and `reflog.py` finds what a pull brought in.
These run all day, so only `review.py` imports a heavy library.
"""
