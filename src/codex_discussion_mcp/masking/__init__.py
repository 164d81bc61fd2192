"""Finds secrets in text and masks them. No I/O.

Read `masker.py` first. Everything that the model gets passes through one `Masker`: messages,
diffs, attachments, the results of our tools, and all that its commands print.
"""
