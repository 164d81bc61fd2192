"""Reviews: a target and options in, a verdict and a ledger of findings out.

A review is a discussion, and each of its turns is a round. `turn.py` prepares a round, and `run.py`
runs its threads. Both only note what happened. `round.py` decides the verdict from that, with no
I/O, so read it first.
"""
