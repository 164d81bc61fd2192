"""Finds secrets in text and replaces each with a mask, such as "[masked GitHub token]". No I/O.

Read `masker.py` first. Everything that Codex's model receives passes through one `Masker`:
messages, diffs, attachments, the results of this server's tools, and the output of commands.
"""
