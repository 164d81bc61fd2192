"""Adds this server, or its hooks, to a host's config file, and removes them again.

An *entry* is the part of a host's config that says how to start one MCP server. The files belong
to the user, so nothing outside our entry may change. Read `hosts.py` for where an entry goes,
`entry.py` for what it contains, and `config_file.py` for how a file is edited.
"""
