"""The patterns with which the server reads the default output of each test runner.

The patterns only explain a result: they name the failing tests and count the skipped ones. A
failing exit status is always a failure. A runner that is missing here therefore gives a less
helpful message, but its failure is never taken for a pass.

To add a runner, add an entry to RUNNERS, and its real output to tests/review/runs/runner_output.
A pattern must not backtrack, or long output would take too long to read. Make a repeat possessive
(`++` or `*+`) wherever the next item could match the same text.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

_NEVER = r"(?!)"  # A pattern that matches nothing.


@dataclass(frozen=True)
class RunnerFormat:
    """The output format of one test runner, as regular expressions.

    A pattern is matched at the start of a line, unless its comment says where it is searched for.
    """

    name: str
    # A line that shows that this runner ran.
    signature: str
    # A line that says that no test was found. It counts even if `signature` does not match.
    found_nothing: str
    # A line of the runner's summary that reports a failure.
    failing: str

    # The lines that count tests.
    summary: str
    # The numbers of tests that ran and that were skipped, searched for in the `summary` lines.
    # The group captures the number. A match with no group counts as one test.
    ran: str
    skipped: str
    ran_includes_skipped: bool = False

    # A line that names a failing test. The groups, joined, are the test's id.
    failure: str = _NEVER
    # `failure` applies only after this line. By default it applies to the whole output.
    failures_follow: str = ""
    # A line after which the runner lists the same failures again.
    repeats_from: str = _NEVER
    # Whether `failure` can match twice for one failure. If not, a repeated id is a second failure.
    names_twice: bool = False
    # The part of an id that tells a test's cases apart, searched for in the id. Removing the match,
    # except for what a group captures, leaves the id of the test function.
    parameters: str = _NEVER
    # The part of an id that can change while the test stays the same, searched for in the id.
    noise: str = r" at 0x[0-9a-f]+"
    # A line that shows that the runner left tests unrun after a failure.
    stopped: str = _NEVER

    # The line that opens the report about one test. The default is `failure`.
    heading: str | None = None
    # Whether passing tests get such a heading too.
    heads_passing_tests: bool = False
    # The lines of a report that are worth showing. By default, all are.
    telling: str = ""

    # The runner's program, searched for in a command to see if it takes the runner's arguments.
    program: str = _NEVER
    # A function from test ids to the arguments that make the runner leave those tests out.
    leave_out: Callable[[list[str]], list[str]] | None = None


def name_in_source(test: str) -> str:
    """Return the part of a test's id that appears in its source file.

    For "tests/test_pages.py::Pages::test_last", that is "test_last".
    """
    # unittest and JUnit 4 put the class after the method: "test_last (test_pages.Pages)".
    method_and_class = re.match(r"(\w+) ?\([\w.]+\)", test)
    if method_and_class:
        return method_and_class[1]
    # Other runners put files and suites first. Jest's separator is U+203A, an angle quote.
    last_part = re.split("::| > | \u203a ", test)[-1]
    # A method after its class, such as "p.PagesTest.last", but not a file such as "Pages.py".
    dotted = re.fullmatch(r"(?:\w+\.)*[A-Z][\w$]*\.(?!py$)(\w+)(\(.*\))?", last_part)
    if dotted:
        return dotted[1]
    return last_part


def _any_of(names: list[str]) -> str:
    """Return a regex for any of the names, in the syntax that JavaScript, Go and CMake share."""
    escaped = [re.sub(r"[][\\^$.*+?(){}|/]", r"\\\g<0>", name) for name in names]
    return f"({'|'.join(escaped)})"


def _leave_out_in_pytest(tests: list[str]) -> list[str]:
    arguments = []
    keyword_terms = []
    for test in tests:
        if "::" in test:
            arguments += ["--deselect", test]
        elif test.endswith(".py"):
            arguments += ["--ignore", test]
        else:
            # With -rs and the like, pytest does not print a test's file, so select it by name.
            keyword_terms.append(f"not {name_in_source(test)}")
    if keyword_terms:
        arguments += ["-k", " and ".join(keyword_terms)]
    return arguments


def _any_title_of(tests: list[str]) -> str:
    return _any_of([name_in_source(test) for test in tests])


def _leave_out_in_jest(tests: list[str]) -> list[str]:
    return ["--testNamePattern", f"^(?!.*{_any_title_of(tests)}$)"]


def _leave_out_in_mocha(tests: list[str]) -> list[str]:
    return ["--invert", "--grep", f"{_any_title_of(tests)}$"]


def _leave_out_in_go(tests: list[str]) -> list[str]:
    return ["-skip", f"^{_any_of(tests)}$"]


def _leave_out_in_cargo(tests: list[str]) -> list[str]:
    return ["--", *(f"--skip={test}" for test in tests)]


def _leave_out_in_maven(tests: list[str]) -> list[str]:
    # Maven prints a test as "p.PagesTest.last", but selects it as "p.PagesTest#last".
    methods = [re.sub(r"\.(\w+)(\(.*)?$", r"#\1", test) for test in tests]
    return ["-Dtest=" + ",".join(f"!{method}" for method in methods)]


def _leave_out_in_ctest(tests: list[str]) -> list[str]:
    return ["-E", f"^{_any_of(tests)}$"]


_PYTEST_COUNT = r"\d++ (?:subtests )?(?:x?passed|x?failed|skipped|deselected|warning|error|rerun)s?"
_PYTEST_SUMMARY = rf"=*+ ?(?:{_PYTEST_COUNT},? )++in [\d.]++ ?s"
_PYTEST_FAILURES = r"=++ (?:FAILURES|ERRORS) =++$"  # All that -qq leaves of the summary.
_MAVEN_SUMMARY = r"(?:\[\w++\] )?Tests run: \d++, Failures: \d++, Errors: \d++, Skipped: \d++$"

# The comment above each entry shows lines that match its `summary` and its `failure`.
RUNNERS = (
    # ==== 2 failed, 1 passed, 1 skipped in 0.09s ====
    # FAILED test_pages.py::test_last[c] - assert 1 == 2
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
        # Matches "____ test_last[c] ____" and "____ ERROR at setup of test_last ____".
        heading=r"_++ (?!_ )(?:ERROR \w++ (?:\w++ of )?)?(\S.*?) _++$",
        telling=r"[E>] |[^\s:]++:\d++: ",
        program=r"\bpy\.?test\b",
        leave_out=_leave_out_in_pytest,
    ),
    # Ran 3 tests in 0.004s
    # FAIL: test_last (test_pages.Pages.test_last) (n=1)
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
    # Tests:       1 failed, 1 skipped, 1 passed, 3 total
    #   ● keeps the last page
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
        leave_out=_leave_out_in_jest,
    ),
    #       Tests  1 failed | 1 passed | 1 skipped (3)
    #  FAIL  pages.test.mjs > pages > keeps the last page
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
        leave_out=_leave_out_in_jest,
    ),
    #   1 passing (10ms)
    #   1) pages
    #        keeps the last page:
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
        leave_out=_leave_out_in_mocha,
    ),
    # # fail 1
    # not ok 2 - keeps the last page
    RunnerFormat(
        "TAP",  # Also the spec reporter of `node --test`, whose summary has U+2139 for "#".
        signature=r"1\.\.\d++$|[#\u2139] pass ++\d++$",
        found_nothing=r"[#\u2139] tests 0$",
        failing=r"[#\u2139] fail ++[1-9]|not ok \d(?!.*# TODO)",
        summary=r"[#\u2139] (?:pass|fail|skip(?:ped)?|todo) ++\d++$",
        ran=r"(?:pass|fail) ++(\d+)",
        skipped=r"(?:skip(?:ped)?|todo) ++(\d+)",
        failure=r" *+not ok \d++ (?:- )?(?!.*# TODO)(.+)| *+✖ (.+) \([\d.]++m?s\)$",
        repeats_from=r"✖ failing tests:$",
    ),
    # --- FAIL: TestLast (0.00s)
    RunnerFormat(
        "go test",
        signature=r"(?:ok  |FAIL)\t",
        found_nothing=r"(?:ok  |\?   )\t.*\[no test(?: files|s to run)\]",
        failing=r"FAIL\t",
        # Without -v, each package's "ok" line counts as one test that ran. With -v, that line
        # follows "PASS" and is ignored, since a package is "ok" even if all its tests were skipped.
        summary=r"(?<!PASS\n)ok  \t(?!.*no tests to run).*| *+--- (?:PASS|SKIP|FAIL)",
        ran=r"^ok|--- (?:PASS|FAIL)",
        skipped=r"--- SKIP",
        failure=r" *+--- FAIL: (\S+)|FAIL\t(\S++) \[(?:build|setup) failed\]",
        parameters=r"^((?:Test|Fuzz)\w*+)/.*",
        stopped=r"panic: ",
        heading=r"(?:=== [A-Z]++| *+--- [A-Z]++:|#) ++(\S+)",
        heads_passing_tests=True,
        telling=r"(?!(?:FAIL|PASS|ok)\b)",
        program=r"\bgo test\b",
        leave_out=_leave_out_in_go,
    ),
    # test result: FAILED. 1 passed; 1 failed; 1 ignored; 0 measured; 0 filtered out
    # test tests::last ... FAILED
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
        # Matches "error: test failed, to rerun pass `--lib`", unless cargo goes on after that line.
        stopped=r"error: test failed, to rerun.*\n(?!\n| ++(?:Running|Doc-tests)|error: \d++ targ)",
        heading=r"---- (.+) stdout ----$",
        program=r"\bcargo test\b",
        leave_out=_leave_out_in_cargo,
    ),
    # [ERROR] Tests run: 3, Failures: 1, Errors: 0, Skipped: 1
    # [ERROR] p.PagesTest.last -- Time elapsed: 0.131 s <<< FAILURE!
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
        leave_out=_leave_out_in_maven,
    ),
    # 2/2 Test #2: last .............................***Failed    0.02 sec
    #     2 - last (Failed)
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
        leave_out=_leave_out_in_ctest,
    ),
)
