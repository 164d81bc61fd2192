"""Guesses from what a test run printed. A guess may explain or warn, but refuses no proof."""

import re
from collections.abc import Iterator

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# pytest, jest, vitest, cargo and mocha; node; unittest; JUnit; Go.
_SKIPPED = re.compile(
    r"\b(\d+) (?:skipped|ignored|pending)\b|^\W+ skip(?:ped)? +(\d+)$|skipped=(\d+)|Skipped: (\d+)",
    re.M,
)
_PASSED = re.compile(r"\b(\d+) pass(?:ed|ing)\b|^\W+ pass +(\d+)$", re.MULTILINE)
_TOTAL = re.compile(r"^Ran (\d+) tests?|Tests run: (\d+)", re.MULTILINE)
_FILE_COUNTS = re.compile(r"^\s*Test (Suites|Files).*", re.MULTILINE)
_NO_TESTS = re.compile(
    r"no tests (ran|to run)|no test files|No tests? (files |were )?found", re.IGNORECASE
)
_GO_PASSED = re.compile(r"^\s*--- PASS|^ok\s+\S+\s+\S+$", re.MULTILINE)

_MISSING_NAME = re.compile(
    r"ImportError|ModuleNotFoundError|NameError|has no attribute|ReferenceError|is not a function"
    r"|Cannot find module|cannot find (symbol|function|value|type)|undefined(:| reference)"
    r"|unresolved import|was not declared"
)
_NO_NETWORK = re.compile(
    r"Network is unreachable|ENETUNREACH|EAI_AGAIN|in name resolution|Could not resolve host"
    r"|network was disabled",
    re.IGNORECASE,
)
_NO_SOCKET = re.compile(r"not permitted|EPERM|TimeoutError|timed out", re.IGNORECASE)
_NO_LISTENER = re.compile(r"Connection refused|ECONNREFUSED", re.IGNORECASE)
_READ_ONLY = re.compile(r"Read-only file system|EROFS|Value too large for defined data", re.I)


def plain(output: str) -> str:
    return _COLOUR.sub("", output)


def skipped_tests(output: str) -> int:
    output = _FILE_COUNTS.sub("", output)
    return _sum(_SKIPPED, output) + output.count("--- SKIP")


def ran_no_test(output: str) -> bool:
    """Whether a test runner says that it skipped all tests, or found none."""
    output, skipped = _FILE_COUNTS.sub("", output), skipped_tests(output)
    if _TOTAL.search(output):
        return _sum(_TOTAL, output) <= skipped
    if "--- SKIP" in output:
        return "--- PASS" not in output
    is_a_summary = bool(skipped or _PASSED.search(output) or _NO_TESTS.search(output))
    return is_a_summary and not (_sum(_PASSED, output) or _GO_PASSED.search(output))


def _sum(pattern: re.Pattern[str], output: str) -> int:
    return sum(int("".join(groups)[:9]) for groups in pattern.findall(output))


def lacks_a_name(output: str) -> bool:
    """Whether it says that a module, a function or the like does not exist."""
    return bool(_MISSING_NAME.search(output))


def obstacles_in(output: str, no_sockets: str | None) -> Iterator[str]:
    """What the sandbox may have refused a failing run, each with its cure.

    `no_sockets` is the reason why a replay has none, if so.
    """
    if no_sockets and _NO_SOCKET.search(output):
        yield (
            f"The run may have needed a socket. A replay has none here: {no_sockets}. Test "
            "without one."
        )
    if _NO_NETWORK.search(output):
        yield "The run may have tried the network, which a replay lacks. Fetch that first."
    if _NO_LISTENER.search(output):
        yield (
            "A socket was refused: a replay reaches no service of the machine, so the test must "
            "start its own."
        )
    for line in list(filter(_READ_ONLY.search, output.split("\n")))[:1]:
        said = line.strip()[-200:]
        yield f"The run wrote to a path that is read-only here ({said}). Have it use $TMPDIR."
