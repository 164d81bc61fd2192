"""Reads what a test run printed: tests that were skipped, and what the sandbox refused. No I/O."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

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
    r"no tests (ran|to run)|no test files|No tests? (files )?found", re.IGNORECASE
)
_GO_PASSED = re.compile(r"^\s*--- PASS|^ok\s+\S+\s+\S+$", re.MULTILINE)

_MISSING = (
    r"No such file|ENOENT|not found|does not exist|Permission denied|EACCES|not permitted|missing"
)
_NO_NETWORK = re.compile(
    r"Network is unreachable|ENETUNREACH|EAI_AGAIN|failure in name resolution"
    r"|Could not resolve host",
    re.I,
)
_NO_SOCKET = re.compile(
    r"(?is)(socket|listen|bind|connect|/dev/tcp|spawnSync).{0,400}(not permitted|EPERM)"
    r"|EPERM.{0,80}(listen|connect)"
)
_NO_LISTENER = re.compile(r"Connection refused|ECONNREFUSED", re.IGNORECASE)
_READ_ONLY = re.compile(
    r"^.*(Read-only file system|EROFS|Value too large for defined data).*$", re.M | re.I
)
_TIMED_OUT = re.compile(r"TimeoutError|timed out", re.IGNORECASE)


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


@dataclass(frozen=True)
class Obstacles:
    """What a run can meet here that the user's terminal would not."""

    hidden: list[str]  # Files that exist, by the name under which a run would meet them.
    no_sockets: str | None  # Why a replay has none, if so.
    refuses_socket_pairs: bool

    def named_in(self, text: str) -> list[str]:
        def is_named(path: str) -> bool:
            return bool(
                re.search(rf"(?<![\w.-]){re.escape(path.rpartition('/')[2])}(?![\w.-]\w|\w)", text)
            )

        return list(filter(is_named, self.hidden))

    def behind_failure(self, output: str) -> str | None:
        """The obstacle that a failing run met, with its cure."""
        complaints = (line for line in output.split("\n") if re.search(_MISSING, line, re.I))
        hidden = self.named_in("\n".join(complaints))
        if hidden:
            return hidden_reason(hidden)
        hangs = self.refuses_socket_pairs and _TIMED_OUT.search(output)
        if self.no_sockets and (_NO_SOCKET.search(output) or hangs):
            return f"The run may have needed a socket. {self.no_sockets}"
        if _NO_NETWORK.search(output):
            return "The run tried the network, which a replay lacks. Install or fetch that first."
        found = _READ_ONLY.search(output)
        if found:
            said = found[0].strip()[-200:]
            return f"The run wrote to a path that is read-only here ({said}). Have it use $TMPDIR."
        return None

    def hint_for(self, output: str) -> str:
        """What may be behind a failure that the fix does not end."""
        if _NO_LISTENER.search(output):
            return (
                " A socket was refused: a replay reaches no service of the machine, so the test "
                "must start its own."
            )
        return ""


def hidden_reason(names: Iterable[str]) -> str:
    listed = ", ".join(list(names)[:3])
    return (
        f"The run may need {listed}, which the policy hides. Free it with --allow-read, or test "
        "without it."
    )
