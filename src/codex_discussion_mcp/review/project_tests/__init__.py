"""Runs the project's own tests before and after a change, to see whether the change breaks them.

The input is a test command with the old and the new files, and the output is a `SuiteResult`. Read
`status.py` first, which decides that result from the runs. `suite.py` chooses the runs to make,
`silencing.py` looks for tests that the change deletes or skips, and `finding.py` reports broken
tests as a finding of the review.
"""
