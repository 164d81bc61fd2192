"""Timeouts and intervals. Each is in seconds, unless its name ends in _TICKS.

Read a value as `timing.NAME` at the place where it is used, because tests change these values.

The health checks of Codex's processes count ticks instead of reading the clock. An hour in which
the computer sleeps is then only one tick, and does not look like a hang.
"""

# The interval between health checks. A process that dies without closing its pipes must still be
# noticed within a second.
TICK = 0.5
FROZEN_TICKS = 10  # How long a process may stay stopped by a signal before we give it up.
PROBE_TICKS = 10  # The interval between pings.
REQUEST_TICKS = 60  # For Codex to answer a request.
EXIT_TICKS = 10  # For Codex to exit. That takes 0.1 s, unless it must first save a refreshed login.

# For Codex to store a question. That takes about 50 ms, unless it compacts the history first.
QUESTION_STORED = 2
STORE_LOCK = 10  # For another server to finish a write to our database.
STORE_INTERVAL = 0.2  # The interval between writes of a running turn to our database.
REMOVAL_WAIT = 0.4  # For a copy to be deleted. After that, the deletion goes on in the background.
PREPARATION_WAIT = 1  # The least time that a `wait` call allows for a queued reply to start.
INTERRUPT = 3  # For an interrupted turn to end. After that, its Codex process is ended anyway.
CITATIONS = 3  # For checking one answer's citations, however large the project or slow its disk.

# How long a tool call may wait for an answer, by the name of the MCP client. Each value is just
# under that client's own timeout.
HOST_WAITS = {
    "claude-code": 25 * 60,
    "codex-mcp-client": 280,
    "gemini-cli-mcp-client": 9 * 60,
    "antigravity-client": 170,
}
OTHER_HOSTS_WAIT = 50  # Several other clients time out at 60 s.

LOGIN_CHECK = 30  # The interval between checks of the login's expiry while turns are running.
LOGIN_LOCK = 45  # For another process to finish refreshing the login.
RATE_LIMITS = 2  # For the backend to report the rate limits.

LOGIN_SHELL = 5  # For the user's login shell to report its environment.
TOOL_START = 20  # For a tool to answer a command such as `node --version`.
TRIAL_COMMAND = 30  # For a command that only checks that Codex's sandbox works.
GIT = 120  # For one git command.
READING_TOOL = 10  # For a git command behind one of the model's tools for reading files.
COPY = 600  # For the command that deletes a copy of the project.
REPLAY = 120  # For each run of a proof, which is a test and a fix for a review's finding.
# For all the repeated runs that show that a result is not flaky. The minimum number of runs is made
# even if that takes longer.
REPEATED_RUNS = 20
TESTS = 600  # For each run of the project's tests.
