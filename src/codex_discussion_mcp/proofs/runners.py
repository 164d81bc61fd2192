"""Reads what a test runner prints by default: which tests failed, and how the run ended. No I/O.

Asking a runner for a report would mean changing the user's command, which is more fragile. To teach
the server a further runner, add an entry to RUNNERS and its real output to the tests.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

MAX_NAME_CHARACTERS = 200
MAX_FAILURE_CHARACTERS = 1200
MAX_SHOWN_FAILURES = 200
_LOOKED_AT_CHARACTERS = 20_000  # After the heading of a failure.
_NEVER = r"(?!)"
# With lines of a bounded length, no pattern below can take more than linear time.
_LONG_LINE = re.compile(r"^(.{400}).+", re.MULTILINE)


@dataclass(frozen=True)
class Runner:
    """Each string is a regular expression that is matched from the start of a line."""

    name: str
    failure: str  # Its groups together are a failing test's id.
    summary: str  # Lines that come only at the end of a run.
    # These two are searched for in the summary. A match with no group counts as one test.
    ran: str
    skipped: str
    found_nothing: str
    passed: str | None = None  # The same, if the summary counts the tests that passed.
    ran_includes_skipped: bool = False
    parameters: str = _NEVER  # The part of an id that tells a test's cases apart. A group stays.
    noise: str = r" at 0x[0-9a-f]+"  # The part of an id that can change while the test does not.
    failures_follow: str = ""  # Before this line, `failure` does not apply.
    repeats_from: str = _NEVER  # After this line it lists the failures again.
    heading: str | None = None  # Of the text about one failure, if that is not `failure`.
    telling: str = ""  # The lines of that text that are worth showing.
    names_twice: bool = False  # Otherwise two failures with one name are two tests.
    stopped: str = _NEVER  # It left tests unrun after a failure.
    cure: str = ""


RUNNERS = (
    Runner(
        "pytest",
        failure=r"(?:FAILED|ERROR|SUBFAIL\w*(?:\(.*?\)|\[.*?\])?) "
        r"(\S[^:\n]*\.\w+(?:::.+?)?)(?: - .*)?$",
        summary=r"=* ?\d+ [a-z]+\b.* in [\d.]+ ?s.*",
        ran=r"(\d+) (?:passed|failed|xpassed)",
        skipped=r"(\d+) (?:skipped|deselected|xfailed)",
        passed=r"(\d+) passed",
        found_nothing=r"=* ?no tests ran\b",
        parameters=r"\[.*",
        heading=r"_+ (?:ERROR \w+ (?:\w+ of )?)?(\S.*?) _+$",
        telling=r"[E>] |\S+:\d+: ",
        stopped=r"!+ (?:stopping after|Interrupted|xdist.dsession.Interrupted)",
        cure="If a module fails to import, fix it or add --continue-on-collection-errors. "
        "Otherwise leave out -x and --maxfail.",
    ),
    Runner(
        "unittest",
        failure=r"(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\w+ \([\w.]+\).*)",
        summary=r"Ran \d+ tests? in .*|(?:OK|FAILED) \(.*",
        ran=r"Ran (\d+)",
        skipped=r"(?:skipped|expected failures)=(\d+)",
        ran_includes_skipped=True,
        found_nothing=r"Ran 0 tests",
        parameters=r"(?<=\)) .*",
    ),
    Runner(
        "jest",
        failure=r"  ● (?!Console$|Test suite failed to run$)(.+)|"
        r" ?FAIL +(\S+).*\n  ● Test suite failed to run$",
        summary=r"Tests: +\d.*",
        ran=r"(\d+) (?:passed|failed)",
        skipped=r"(\d+) (?:skipped|todo)",
        found_nothing=r"No tests found",
        passed=r"(\d+) passed",
        stopped=r"Test Suites: (?!.*skipped).* \d+ of \d+ total",
        cure="Leave out --bail.",
        repeats_from=r"Summary of all failing tests$",
    ),
    Runner(
        "vitest",
        failure=r" FAIL  (\S.* > .+|\S+(?= \[ ))",
        summary=r" +Tests  \S.*",
        ran=r"(\d+) (?:passed|failed)",
        skipped=r"(\d+) (?:skipped|todo)",
        found_nothing=r"No test files found",
        passed=r"(\d+) passed",
    ),
    Runner(
        "mocha",
        failure=r"  \d+\) ((?:.*\n {5,}){0,12}?.*):$",
        failures_follow=r"  \d+ failing$",
        summary=r"  \d+ (?:passing|failing|pending)\b.*",
        ran=r"(\d+) (?:passing|failing)",
        skipped=r"(\d+) pending",
        found_nothing=r"  0 passing",
        passed=r"(\d+) passing",
    ),
    Runner(
        "node",
        failure=r" *not ok \d+ (?:- )?(?!.*# TODO)(.+)| *✖ (.+) \([\d.]+m?s\)$",
        summary=r"[#\u2139] (?:pass|fail|skip(?:ped)?|todo) +\d+$",
        ran=r"(?:pass|fail) +(\d+)",
        skipped=r"(?:skip(?:ped)?|todo) +(\d+)",
        found_nothing=r"[#\u2139] tests 0$",
        passed=r"pass +(\d+)",
        repeats_from=r"✖ failing tests:$",
    ),
    Runner(
        "go",
        failure=r" *--- FAIL: (\S+)|FAIL\t(\S+) \[(?:build|setup) failed\]",
        # With -v a package is "ok" also if all of its tests were skipped, and "PASS" precedes it.
        summary=r"(?<!PASS\n)ok +\t(?!.*no tests to run).*|FAIL\t.*| *--- (?:PASS|SKIP).*",
        ran=r"^ok|--- PASS",
        skipped=r"--- SKIP",
        found_nothing=r".*(?:\[no test files\]|no tests to run)",
        parameters=r"^((?:Test|Fuzz)\w*)/.*",
        stopped=r"panic: ",
        cure="A panic ends the tests of its package, so fix or skip that test first.",
    ),
    Runner(
        "cargo",
        failure=r"test (.+) \.\.\. FAILED$|---- (.+) stdout ----$",
        summary=r"test result: .*",
        ran=r"(\d+) (?:passed|failed)",
        skipped=r"(\d+) ignored",
        found_nothing=r"running 0 tests$",
        noise=r" \(line \d+\)",
        heading=r"---- (.+) stdout ----$",
        names_twice=True,
        stopped=r"error: test failed, to rerun.*\n(?!\n| +(?:Running|Doc-tests)|error: \d+ target)",
        cure="Add --no-fail-fast.",
    ),
    Runner(
        "Maven",
        failure=r"(?:\[ERROR\] )?(?!Tests run|\[)(\S.*?)(?: --)?"
        r" +Time elapsed.*<<< (?:FAILURE|ERROR)!",
        summary=r"(?:\[\w+\] )?Tests run: \d+, .*Skipped: \d+$",
        ran=r"Tests run: (\d+)",
        skipped=r"Skipped: (\d+)",
        ran_includes_skipped=True,
        found_nothing=r"(?:\[\w+\] )?(?:No tests to run|Tests are skipped|Tests run: 0,)",
        parameters=r"\[.*?\]",
        stopped=r"\[INFO\] .* SKIPPED$",
        cure="Add -Dmaven.test.failure.ignore.",
    ),
    Runner(
        "ctest",
        failure=r"\t *\d+ - (.+) \((?!Skipped|Disabled)[\w ]+\)",
        summary=r" *\d+/\d+ Test +#\d+: .*",
        ran=r" Passed |\*\*\*(?:Failed|Exception|Timeout)",
        skipped=r"\*\*\*(?:Skipped|Not Run \(Disabled)",
        found_nothing=r"No tests were found",
        heading=r" *\d+/\d+ Test +#\d+: (\S+) \.*\*\*\*",
    ),
)


@dataclass
class Report:
    """What one run printed. For an unknown runner it is empty."""

    # The number of failures for each test function. Whole ids would shift with their parameters.
    failed: Counter[str] = field(default_factory=Counter)
    cases: dict[str, set[str]] = field(default_factory=dict)  # The whole ids of each of them.
    failures: dict[str, str] = field(default_factory=dict)  # The text about each, by its heading.
    ran: int = 0
    skipped: int = 0
    found_nothing: bool = False
    none_passed: bool = False
    has_summary: bool = False
    stopped_early: str | None = None  # With the cure.

    @property
    def ran_no_test(self) -> bool:
        return not (self.ran or self.failed) and bool(self.skipped or self.found_nothing)

    def text_about(self, names: list[str]) -> str:
        """What the runner said of these failing tests."""
        texts = []
        for name in names[:10]:
            word = re.compile(rf"(?<!\w){re.escape(own_name(name))}(?!\w)")
            about_it = (text for head, text in self.failures.items() if word.search(head))
            texts.append(max(about_it, key=len, default=name))
        return "\n\n".join(dict.fromkeys(texts))


def read_report(output: str) -> Report:
    """Reads the whole output of a command, without colours. It may have run several runners."""
    output, report = _LONG_LINE.sub(r"\1", output.replace("\r\n", "\n")), Report()
    passes = []
    for runner in RUNNERS:
        summary = "\n".join(match[0] for match in _at_line_start(runner.summary).finditer(output))
        skipped = _count(runner.skipped, summary)
        report.skipped += skipped
        report.ran += _count(runner.ran, summary) - (skipped if runner.ran_includes_skipped else 0)
        report.has_summary |= bool(summary)
        report.found_nothing |= bool(_at_line_start(runner.found_nothing).search(output))
        _add_failures(report, runner, output)
        if summary:
            passes.append(_count(runner.passed, summary) if runner.passed else 1)
    report.none_passed = bool(passes) and not any(passes)
    return report


def own_name(test: str) -> str:
    """The part of a test's name that stands in its source file."""
    in_a_class = re.match(r"(\w+) ?\([\w.]+\)", test)  # As unittest and JUnit 4 print it.
    if in_a_class:
        return in_a_class[1]
    last = re.split("::| > | \u203a ", test)[-1]
    dotted = re.fullmatch(r"(?:\w+\.)+[A-Z][\w$]*\.(\w+)(\(.*\))?", last)
    return dotted[1] if dotted else last


def _add_failures(report: Report, runner: Runner, output: str) -> None:
    start = _at_line_start(runner.failures_follow).search(output)
    if not start:
        return
    failed: Counter[str] = Counter()
    for listing in _at_line_start(runner.repeats_from).split(output[start.start() :]):
        ids = [_id_in(match) for match in _at_line_start(runner.failure).finditer(listing)]
        ids = list(dict.fromkeys(ids)) if runner.names_twice else ids
        ids = [re.sub(runner.noise, "", each) for each in ids]
        functions = [_function_of(each, runner)[:MAX_NAME_CHARACTERS] for each in ids]
        failed |= Counter(functions)
        for function, test_id in zip(functions, ids, strict=True):
            report.cases.setdefault(function, set()).add(test_id[:MAX_NAME_CHARACTERS])
    if not failed:
        return
    report.failed += failed
    if _at_line_start(runner.stopped).search(output):
        report.stopped_early = f"{runner.name} stopped at {next(iter(failed))}. {runner.cure}"
    headings = list(
        _at_line_start(runner.heading or runner.failure).finditer(output, start.start())
    )
    ends = [heading.start() for heading in headings[1:]] + [len(output)]
    for heading, end in list(zip(headings, ends, strict=False))[:MAX_SHOWN_FAILURES]:
        lines = output[heading.end() : end][:_LOOKED_AT_CHARACTERS].split("\n")[1:]
        telling = [line for line in lines if line.strip() and re.match(runner.telling, line)]
        name = _id_in(heading)
        text = "\n".join([name, *telling[:15]])[:MAX_FAILURE_CHARACTERS]
        report.failures[name] = max(report.failures.get(name, ""), text, key=len)


def _function_of(test_id: str, runner: Runner) -> str:
    return re.sub(runner.parameters, lambda match: "".join(match.groups("")), test_id)


def _id_in(match: re.Match[str]) -> str:
    return re.sub(r"\n +", " > ", "".join(match.groups(""))).strip()


def _at_line_start(pattern: str) -> re.Pattern[str]:
    return re.compile(f"^(?:{pattern})", re.MULTILINE)


def _count(pattern: str, summary: str) -> int:
    matches = re.finditer(pattern, summary, re.MULTILINE)
    return sum(int(match[1][:9]) if match.groups() else 1 for match in matches)
