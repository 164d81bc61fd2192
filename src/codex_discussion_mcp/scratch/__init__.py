"""Throw-away copies of a project, in which tests can run."""
