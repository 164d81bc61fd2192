"""The API that the MCP server, the terminal and the hooks all call: requests in, results out.

Read `entry.py` first. `requests.py` and `results.py` define the tools' arguments and results, which
users depend on. `views.py` builds results from turns, and `paging.py` cuts them to the size that
the host (the agent program that calls the server) accepts.
"""
