"""Has Codex review a change or a plan, and keeps track of its findings.

A review is a discussion, and each of its turns is a *round*. A round takes a target (what to
review) and options. It gives a verdict, such as `clean`, and a *ledger*, which lists the findings
of all rounds so far. A finding *stands* until it is fixed, withdrawn by Codex, or dismissed by the
caller.

One round can use several Codex threads. The discussion's *own thread* lasts from round to round. A
*helper* is a further thread that takes one turn, for example to review one part of a large diff.

`turn.py` prepares a round, and `run.py` runs its threads. Both only record what happened.
`round.py` decides the verdict from that record, with no I/O, so read it first.
"""
