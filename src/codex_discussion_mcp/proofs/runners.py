"""Reads the names of failing tests from what a test runner prints by default. No I/O."""

import re

MAX_NAME_CHARACTERS = 200

_FAILURES = {
    "pytest": r"(?:FAILED|ERROR) (\S+\.py\S*)",
    "unittest": r"(?:FAIL|ERROR): \w+ \(([\w.]+)\)",
    "jest": r"  ● (?!Console$)(.+)",
    "vitest": r" FAIL  (\S+ > .+)",
    "node": r" *not ok \d+ - (.+)",
    "go": r" *--- FAIL: (\S+)",
    "cargo": r"test (.+) \.\.\. FAILED",
    "Maven": r"\[ERROR\] (?!Tests run)(\S+) .*<<< (?:FAILURE|ERROR)!",
    "ctest": r"\t *\d+ - (\S+) \(",
}
_FAILURE = re.compile("|".join(f"^{pattern}" for pattern in _FAILURES.values()), re.MULTILINE)


def failing_tests(output: str) -> list[str]:
    names = (match[match.lastindex or 0] for match in _FAILURE.finditer(output))
    return list(dict.fromkeys(name[:MAX_NAME_CHARACTERS] for name in names))
