"""Formats results as plain text, Markdown, SARIF, GitHub annotations or terminal output.

The modules that draw on a terminal import `rich`, which is slow to load. A command therefore
imports them only if its output is a terminal.
"""
