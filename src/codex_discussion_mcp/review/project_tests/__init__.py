"""Runs the project's own tests on both sides of a change.

A command and two states go in, and a `SuiteResult` comes out. Read `status.py` first, which decides
it from the runs. `suite.py` chooses those runs, and `finding.py` enters a break in the review.
"""
