"""The test runners whose default output the server can read.

This table only explains a result: it names the failing tests and counts the skipped ones. The
exit status decides, so a runner that is missing here gives a less helpful message and no pass.

To add a runner, add an entry to RUNNERS and its real output to the tests. A pattern must not
backtrack, so give a repeat the possessive `+` wherever the next item could match the same text.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

_NEVER = r"(?!)"


@dataclass(frozen=True)
class RunnerFormat:
    """What one test runner prints. Unless a comment differs, a pattern matches a line's start."""

    name: str
    signature: str  # A line that shows that this runner ran.
    found_nothing: str  # The runner found no test. This needs no signature.
    failing: str  # A line of the runner's summary that reports a failure.

    summary: str  # The lines that count tests.
    ran: str  # Searched for in those lines. A match with no group counts as one test.
    skipped: str  # The same for the tests that were skipped.
    ran_includes_skipped: bool = False

    failure: str = _NEVER  # A failing test. The groups together are its id.
    failures_follow: str = ""  # `failure` applies only after this line.
    repeats_from: str = _NEVER  # After this line the runner lists the same failures again.
    names_twice: bool = False  # Otherwise two failures with one id are two tests.
    parameters: str = _NEVER  # The part of an id that tells a test's cases apart. A group stays.
    noise: str = r" at 0x[0-9a-f]+"  # The part of an id that can change while the test does not.
    stopped: str = _NEVER  # The runner left tests unrun after a failure.

    heading: str | None = None  # Opens the text about one test. The default is `failure`.
    heads_passing_tests: bool = False
    telling: str = ""  # The lines of that text that are worth showing.

    program: str = _NEVER  # Searched for in a command that takes this runner's arguments.
    leave_out: Callable[[list[str]], list[str]] | None = None  # The arguments, from the tests.


def own_name(test: str) -> str:
    """The part of a test's id that stands in its source file."""
    in_a_class = re.match(r"(\w+) ?\([\w.]+\)", test)  # As unittest and JUnit 4 print it.
    if in_a_class:
        return in_a_class[1]
    last = re.split("::| > | \u203a ", test)[-1]
    dotted = re.fullmatch(r"(?:\w+\.)*[A-Z][\w$]*\.(?!py$)(\w+)(\(.*\))?", last)
    return dotted[1] if dotted else last


def _any_of(names: list[str]) -> str:
    """A pattern for these names, in the syntax that JavaScript, Go and CMake share."""
    escaped = [re.sub(r"[][\\^$.*+?(){}|/]", r"\\\g<0>", name) for name in names]
    return f"({'|'.join(escaped)})"


def _without_pytests(tests: list[str]) -> list[str]:
    arguments = []
    unplaced = []  # With -rs and the like, pytest does not print a test's file.
    for test in tests:
        if "::" in test:
            arguments += ["--deselect", test]
        elif test.endswith(".py"):
            arguments += ["--ignore", test]
        else:
            unplaced.append(f"not {own_name(test)}")
    if unplaced:
        arguments += ["-k", " and ".join(unplaced)]
    return arguments


def _titles(tests: list[str]) -> str:
    return _any_of([own_name(test) for test in tests])


def _without_jests(tests: list[str]) -> list[str]:
    return ["--testNamePattern", f"^(?!.*{_titles(tests)}$)"]


def _without_mochas(tests: list[str]) -> list[str]:
    return ["--invert", "--grep", f"{_titles(tests)}$"]


def _without_go_tests(tests: list[str]) -> list[str]:
    return ["-skip", f"^{_any_of(tests)}$"]


def _without_cargos(tests: list[str]) -> list[str]:
    return ["--", *(f"--skip={test}" for test in tests)]


def _without_mavens(tests: list[str]) -> list[str]:
    methods = [re.sub(r"\.(\w+)(\(.*)?$", r"#\1", test) for test in tests]
    return ["-Dtest=" + ",".join(f"!{method}" for method in methods)]


def _without_ctests(tests: list[str]) -> list[str]:
    return ["-E", f"^{_any_of(tests)}$"]


_PYTEST_COUNT = r"\d++ (?:subtests )?(?:x?passed|x?failed|skipped|deselected|warning|error|rerun)s?"
_PYTEST_SUMMARY = rf"=*+ ?(?:{_PYTEST_COUNT},? )++in [\d.]++ ?s"
_PYTEST_FAILURES = r"=++ (?:FAILURES|ERRORS) =++$"  # All that -qq leaves of the summary.
_MAVEN_SUMMARY = r"(?:\[\w++\] )?Tests run: \d++, Failures: \d++, Errors: \d++, Skipped: \d++$"

RUNNERS = (
    RunnerFormat(
        "pytest",
        signature=f"{_PYTEST_SUMMARY}|{_PYTEST_FAILURES}",
        found_nothing=r"=*+ ?(?:no tests ran|\d++ deselected)\b",
        failing=rf"(?={_PYTEST_SUMMARY}).*? ?\b[1-9]\d*+ (?:subtests )?(?:failed|error)"
        rf"|{_PYTEST_FAILURES}",
        summary=_PYTEST_SUMMARY,
        ran=r"\b(\d++) (?:passed|failed|xpassed)",
        skipped=r"\b(\d++) (?:skipped|xfailed)",
        failure=r"(?:FAILED|ERROR|SUBFAIL\w*+(?:\([^)\n]*+\)|\[[^]\n]*+\])?) "
        r"([^\s:]++(?:::.+?)?)(?: - .*)?$",
        failures_follow=r"=++ short test summary info",
        parameters=r"\[.*",
        stopped=r"!++ (?:stopping after|Interrupted|xdist.dsession.Interrupted)",
        heading=r"_++ (?!_ )(?:ERROR \w++ (?:\w++ of )?)?(\S.*?) _++$",
        telling=r"[E>] |[^\s:]++:\d++: ",
        program=r"\bpy\.?test\b",
        leave_out=_without_pytests,
    ),
    RunnerFormat(
        "unittest",
        signature=r"Ran \d++ tests? in ",
        found_nothing=r"Ran 0 tests",
        failing=r"FAILED \([a-z ]++=\d",
        summary=r"Ran \d++ tests? in .*|(?:OK|FAILED) \([a-z ]++=.*",
        ran=r"Ran (\d+)",
        skipped=r"(?:skipped|expected failures)=(\d+)",
        ran_includes_skipped=True,
        failure=r"(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\w++ \([\w.]++\).*)",
        parameters=r"(?<=\)) .*",
    ),
    RunnerFormat(
        "jest",
        signature=r"Test Suites: ++\d",
        found_nothing=r"No tests found",
        failing=r"Test(?:s| Suites): ++[1-9]\d*+ failed",
        summary=r"Tests: ++\d.*",
        ran=r"\b(\d++) (?:passed|failed)",
        skipped=r"\b(\d++) (?:skipped|todo)",
        failure=r"  ● (?!Console$|Test suite failed to run$)(.+)|"
        r" ?FAIL ++(\S++).*\n  ● Test suite failed to run$",
        repeats_from=r"Summary of all failing tests$",
        stopped=r"Test Suites: (?!.*skipped).* \d++ of \d++ total",
        program=r"\bjest\b",
        leave_out=_without_jests,
    ),
    RunnerFormat(
        "vitest",
        signature=r" ++Test Files  \S",
        found_nothing=r"No test files found",
        failing=r" ++Test(?:s| Files)  [1-9]\d*+ failed",
        summary=r" ++Tests  \S.*",
        ran=r"\b(\d++) (?:passed|failed)",
        skipped=r"\b(\d++) (?:skipped|todo)",
        # A project's label comes first, as "|unit|" or, where colours were on, as " unit ".
        failure=r" FAIL  (?:\|[^|\n]*+\| | \S++  )?(\S.*? > .+|\S++(?= \[ ))",
        program=r"\bvitest\b",
        leave_out=_without_jests,
    ),
    RunnerFormat(
        "mocha",
        signature=r"  \d++ passing \(",
        found_nothing=r"  0 passing \(",
        failing=r"  [1-9]\d*+ failing$",
        summary=r"  \d++ (?:passing|failing|pending)\b.*",
        ran=r"\b(\d++) (?:passing|failing)",
        skipped=r"\b(\d++) pending",
        failure=r"  \d++\) ((?:.*+\n {5,}+){0,12}?.*):$",
        failures_follow=r"  \d++ failing$",
        program=r"\bmocha\b",
        leave_out=_without_mochas,
    ),
    RunnerFormat(
        "TAP",  # And node's own runner, whose other reporter has the same summary.
        signature=r"1\.\.\d++$|[#\u2139] pass ++\d++$",
        found_nothing=r"[#\u2139] tests 0$",
        failing=r"[#\u2139] fail ++[1-9]|not ok \d(?!.*# TODO)",
        summary=r"[#\u2139] (?:pass|fail|skip(?:ped)?|todo) ++\d++$",
        ran=r"(?:pass|fail) ++(\d+)",
        skipped=r"(?:skip(?:ped)?|todo) ++(\d+)",
        failure=r" *+not ok \d++ (?:- )?(?!.*# TODO)(.+)| *+✖ (.+) \([\d.]++m?s\)$",
        repeats_from=r"✖ failing tests:$",
    ),
    RunnerFormat(
        "go test",
        signature=r"(?:ok  |FAIL)\t",
        found_nothing=r"(?:ok  |\?   )\t.*\[no test(?: files|s to run)\]",
        failing=r"FAIL\t",
        # With -v a package is "ok" also if all of its tests were skipped, and "PASS" precedes it.
        summary=r"(?<!PASS\n)ok  \t(?!.*no tests to run).*| *+--- (?:PASS|SKIP|FAIL)",
        ran=r"^ok|--- (?:PASS|FAIL)",
        skipped=r"--- SKIP",
        failure=r" *+--- FAIL: (\S+)|FAIL\t(\S++) \[(?:build|settings) failed\]",
        parameters=r"^((?:Test|Fuzz)\w*+)/.*",
        stopped=r"panic: ",
        heading=r"(?:=== [A-Z]++| *+--- [A-Z]++:|#) ++(\S+)",
        heads_passing_tests=True,
        telling=r"(?!(?:FAIL|PASS|ok)\b)",
        program=r"\bgo test\b",
        leave_out=_without_go_tests,
    ),
    RunnerFormat(
        "cargo test",
        signature=r"test result: ",
        found_nothing=r"running 0 tests$",
        failing=r"test result: FAILED",
        summary=r"test result: .*",
        ran=r"\b(\d++) (?:passed|failed)",
        skipped=r"\b(\d++) ignored",
        failure=r"test (.+) \.\.\. FAILED$|---- (.+) stdout ----$",
        names_twice=True,
        noise=r" \(line \d++\)",
        stopped=r"error: test failed, to rerun.*\n(?!\n| ++(?:Running|Doc-tests)|error: \d++ targ)",
        heading=r"---- (.+) stdout ----$",
        program=r"\bcargo test\b",
        leave_out=_without_cargos,
    ),
    RunnerFormat(
        "Maven",
        signature=_MAVEN_SUMMARY,
        found_nothing=r"(?:\[\w++\] )?(?:No tests to run|Tests are skipped|Tests run: 0,)",
        failing=rf"(?={_MAVEN_SUMMARY})(?!.*Failures: 0, Errors: 0,)",
        summary=_MAVEN_SUMMARY,
        ran=r"Tests run: (\d+)",
        skipped=r"Skipped: (\d+)",
        ran_includes_skipped=True,
        failure=r"(?=.*<<< (?:FAILURE|ERROR)!)(?:\[ERROR\] )?(?!Tests run|\[)(\S.*?)(?: --)?"
        r" {1,2}Time elapsed",
        parameters=r"\[[^]]*+\]?",
        stopped=r"\[INFO\] .* SKIPPED$",
        program=r"\bmvnw?\b",
        leave_out=_without_mavens,
    ),
    RunnerFormat(
        "ctest",
        signature=r"\d++% tests passed",
        found_nothing=r"No tests were found",
        failing=r"\d++% tests passed, [1-9]",
        summary=r" *+\d++/\d++ Test ++#\d++: .*",
        ran=r" Passed |\*\*\*(?:Failed|Exception|Timeout)",
        skipped=r"\*\*\*(?:Skipped|Not Run \(Disabled)",
        failure=r"\t *+\d++ - (.+) \((?!Skipped|Disabled)[\w ]++\)",
        heading=r" *+\d++/\d++ Test ++#\d++: (\S++) \.*+\*\*\*",
        program=r"\bctest\b",
        leave_out=_without_ctests,
    ),
)
