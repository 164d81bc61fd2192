"""Puts this server, or its hooks, into a host's config, and takes them out again.

The files are the user's, so nothing outside our entry may change. Read `hosts.py` for where an
entry goes, `entry.py` for what it says, and `config_file.py` for how a file is edited.
"""
