"""Proofs of findings: a test that the server sees fail, and then pass with a fix."""
