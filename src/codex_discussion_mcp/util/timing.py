"""How long we wait, in seconds or ticks. Read each value where it is used: tests change them.

Health is counted in ticks, not by the clock, so that an hour of system sleep is one tick.
"""

TICK = 0.5  # A death that closes no pipe must still show within a second.
FROZEN_TICKS = 10
PROBE_TICKS = 10
REQUEST_TICKS = 60
EXIT_TICKS = 10  # Codex exits in 0.1 s, unless it must first save a refreshed login.

QUESTION_STORED = 2  # Codex stores a question in about 50 ms, unless it compacts the history first.
STORE_LOCK = 10  # For another server to finish a write to the store.
STORE_INTERVAL = 0.2  # Between two writes of a running turn.
REMOVAL_WAIT = 0.4  # For a copy to be removed. After that, it goes on in the background.
PREPARATION_WAIT = 1  # The least that a wait allows for a reply to get its turn.
INTERRUPT = 3  # After this the child is retired anyway, which ends the turn too.
CITATIONS = 3  # For one answer, however large the project or slow its disk.

# Each is just under that host's timeout for a call. Several other hosts stop at 60 s.
HOST_WAITS = {
    "claude-code": 25 * 60,
    "codex-mcp-client": 280,
    "gemini-cli-mcp-client": 9 * 60,
    "antigravity-client": 170,
}
OTHER_HOSTS_WAIT = 50

LOGIN_CHECK = 30  # How often running turns make us look at the login's expiry.
LOGIN_LOCK = 45  # The longest wait for another process that is refreshing the login.
RATE_LIMITS = 2  # For the backend to report the rate limits.

LOGIN_SHELL = 5
TOOL_START = 20
TRIAL_COMMAND = 30
GIT = 120
READING_TOOL = 10
COPY = 600  # To write or to remove one.
REPLAY = 120  # For each run of a proof.
REPEATED_RUNS = 20  # For all runs that tell a result from luck. Two pairs run in any case.
TESTS = 600  # For each run of the project's tests.
