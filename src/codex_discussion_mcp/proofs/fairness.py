"""Tells a proof that could pass without mending anything, from its diffs alone. No I/O.

These are rules of thumb for common languages. They lean towards refusing, because a refused proof
only leaves its finding unproven.
"""

import re
from collections.abc import Mapping

from codex_discussion_mcp.git.diffs import FileDiff

_TEST_PATH = re.compile(
    r"(.*/)?(__tests__|__mocks__|__snapshots__|tests?|specs|testdata|e2e)/.*|spec/.*"
    r"|(.*/)?(tests?([._-][^/]*)?|[^/]*[._-](test|spec)s?\.\w+|[^/]*[a-z]Tests?\.\w+|[^/]*\.(bats|t))"
)
_TEST_SETTINGS = re.compile(
    r"(.*/)?(conftest\.py|\.?pytest\.(ini|toml)|tox\.(ini|toml)|noxfile\.py|(site|user)customize\.py"
    r"|(jest|vitest|karma|playwright|cypress|ava)\.[\w.]+|\.mocharc.*|\.rspec|phpunit\.xml.*|nextest\.toml"
    r"|(pytest|unittest)(\.py|/__\w+__\.py))"
)
_BUILD_FILE = re.compile(
    r"(.*/)?(pyproject\.toml|setup\.cfg|package\.json|Cargo\.toml|(GNU)?[Mm]akefile|[Jj]ustfile|Rakefile"
    r"|CMakeLists\.txt|pom\.xml|build\.gradle(\.kts)?|vite\.config\.\w+|deno\.jsonc?)"
)
_ABOUT_TESTS = re.compile(r"test|check|jest|mocha|addopts", re.IGNORECASE)
_SWITCHES_TESTS = re.compile(
    r"#\[(ignore|should_panic|test\b|cfg\(.*\btest\b)|cfg!\(test|\bmark\.(skip|xfail)|\bpytest\.(skip|xfail|exit)"
    r"|\bSkipTest\b|\bskipTest\(|@(unittest\.)?skip|\b(it|test|describe)\.(skip|only|todo)\b|\bt\.Skip"
    r"|@(Disabled|Ignore)\b|PYTEST_CURRENT_TEST|JEST_WORKER_ID|doctest: *\+SKIP|^def test_|^>>> "
)
_RUST_TESTS = re.compile(r"#\[cfg\(test\)\]\s*mod \w+ *\{")
_RUN_AS_CHECK = re.compile(r"(^|[/_.-])(check|repro\w*|verify|run[_-]?tests)([/_.-]|$)")


def lines_only_in_test(test: list[FileDiff], originals: Mapping[str, str]) -> dict[str, list[str]]:
    """For each file that the test extends, the lines that it alone has."""
    signs = {}
    for file in test:
        if not file.is_new:
            known = _lines_of(originals.get(file.name, ""))
            signs[file.name] = [line for line in file.lines("+") if line not in known]
    return signs


def objection(
    command: str, test: list[FileDiff], fix: list[FileDiff], originals: Mapping[str, str]
) -> str | None:
    """Why this fix would prove nothing. `originals` has the reviewed text of the edited files."""
    for file in test:
        is_for_tests = any(
            each.fullmatch(file.name) for each in (_TEST_PATH, _TEST_SETTINGS, _BUILD_FILE)
        )
        _, rust_tests = _split_at_rust_tests(originals.get(file.name, ""))
        if not is_for_tests and not set(file.lines("-")) <= {*file.lines("+"), *rust_tests, "}"}:
            return (
                f"The test changes the code that it tests, in {file.name}. It may only add there."
            )
    signs, made = lines_only_in_test(test, originals), {file.name for file in test if file.is_new}
    run = [word for word in re.findall(r"[^\s'\";&|:=]+", command) if _RUN_AS_CHECK.search(word)]
    for file in fix:
        for name in file.names:
            is_run = any(f"/{name}".endswith(f"/{word.removeprefix('./')}") for word in run)
            if name in made or is_run or _TEST_PATH.fullmatch(name):
                return f"The fix edits a file of the test: {name}. It may change only the code."
            if _TEST_SETTINGS.fullmatch(name) or _changes_test_settings(
                file, originals.get(name, "")
            ):
                return f"The fix changes how tests are run, in {name}. It may change only the code."
        code, rust_tests = _split_at_rust_tests(originals.get(file.name, ""))
        if _edits_among(file, {*signs.get(file.name, []), *(rust_tests - code)}):
            return f"The fix edits a test in {file.name}. It may change only the code."
    return None


def _changes_test_settings(file: FileDiff, original: str) -> bool:
    """Whether a build file changes in a line about tests, or in a section or rule about them."""
    if not _BUILD_FILE.fullmatch(file.name):
        return False
    about_tests, is_inside = set(), False
    for line in original.split("\n"):
        if re.match(r"\[|[\w.-]+ *(:(?!=)|\{)|\s*\"[\w-]+\": *\{", line):
            is_inside = bool(_ABOUT_TESTS.search(line))
        if is_inside and len(line.strip()) > 2:
            about_tests.add(line.strip())
    changed = [*file.lines("+"), *file.lines("-")]
    return any(map(_ABOUT_TESTS.search, changed)) or _edits_among(file, about_tests)


def _edits_among(file: FileDiff, lines: set[str]) -> bool:
    """Whether it removes one of `lines`, adds right after one, or switches a test on or off."""
    for hunk in file.hunks:
        before = ""
        for sign, text in ((line[:1], line[1:].strip()) for line in hunk.lines):
            if (
                sign in ("+", "-")
                and text
                and (_SWITCHES_TESTS.search(text) or (text if sign == "-" else before) in lines)
            ):
                return True
            if sign != "+" and text:
                before = text
    return False


def _split_at_rust_tests(text: str) -> tuple[set[str], set[str]]:
    """The lines of a file's code, and those of the tests that Rust keeps at its end."""
    code, *tests = _RUST_TESTS.split(text, maxsplit=1)
    return _lines_of(code), _lines_of("".join(tests))


def _lines_of(text: str) -> set[str]:
    return {line.strip() for line in text.split("\n")} - {""}
