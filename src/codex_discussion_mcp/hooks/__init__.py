"""The hooks that have Codex review a coding agent's plan, or its work when it stops.

The host, which is Claude Code or Gemini CLI, starts one hook process for each event of a session:
a prompt, a tool call, a plan, a stop or the session's end. The agent is the model that works in the
host. A serious finding "sends the agent back": the host gives it the finding and lets it go on.

Read `machine.py` first. That state machine takes every decision, and does no I/O. `runner.py` gives
it the host's events and carries out its actions, and `wording.py` has the texts that result. Tool
events take a faster way: `calls.py` only adds the changed files' names to a journal, which the
machine gets at the next other event. At a prompt or a stop, `checkout.py` reads the files with git,
and `reflog.py` finds the changes that git brought in, as in a pull.

A hook has to start quickly, so only `review.py` imports a heavy library.
"""
