"""Reviews: a target and options in, a verdict and a ledger of findings out.

A review is a discussion, and each of its turns is a round. `turn.py` prepares a round from a
`snapshot.py` of the change, and `run.py` runs its threads. They only note what happened. What that
comes to is decided in `round.py`, with no I/O, so read that first.
"""
