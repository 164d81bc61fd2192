"""Shows results: as plain text, Markdown, SARIF and annotations, or on a terminal.

A result of `api` goes in, and text comes out. The modules that draw on a terminal import `rich`,
which is slow to load. A command therefore imports them only if its output is a terminal.
"""
