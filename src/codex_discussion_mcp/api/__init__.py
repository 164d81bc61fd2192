"""The one entry for the server, the terminal and the hooks: requests in, results out.

Read `entry.py` first. `requests.py` and `results.py` are the released interface, `views.py` makes
results from turns, and `paging.py` fits them to a host's limit.
"""
