"""What every layer needs: errors, values, paths, waiting, and the tables of systems and ecosystems.

Nothing here knows of Codex or of discussions. Only `values.py` imports a heavy library, so that
the hooks can use the rest and still start fast.
"""
