"""Parses a test command's output into counts and failing tests, in linear time. No I/O.

`runners.py` has the patterns for each test runner. A runner is first recognised by its summary.
Its failures are read only if that summary reports one, so a log line is never taken for a test.
"""

import re
import shlex
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from codex_discussion_mcp.review.runs.runners import RUNNERS, RunnerFormat, name_in_source

MAX_NAME_CHARACTERS = 200
MAX_FAILURE_CHARACTERS = 1200
MAX_FAILURE_LINES = 15
MAX_SHOWN_FAILURES = 200
_LOOKED_AT_CHARACTERS = 20_000  # How much of the text under a failure's heading is searched.
_LONG_LINE = re.compile(r"^(.{400}).+", re.MULTILINE)
# `pnpm -r` begins each line with "packages/a test: ", and turbo with "a:test: ".
# The groups are that prefix and the rest of the line.
_PREFIXED_LINE = re.compile(r"^([\w@./-]++[ :]test(?:[:-]?\w)*+):(?: (.*))?$", re.MULTILINE)
# A command with one of these may be more than one program call, so no arguments can be appended.
_SHELL_SYNTAX = re.compile(r"[;&|<>()`#\n]")


@dataclass
class Printout:
    """What the test runners reported in one run. An unknown runner leaves all fields unset.

    A test is a test function. A case is one call of it, with parameters: `test_add[1-2]`.
    """

    has_summary: bool = False  # A known runner printed its summary.
    reports_failure: bool = False
    found_nothing: bool = False  # A runner said that it found no test.
    stopped_early: bool = False  # A runner left tests unrun after a failure.
    ran: int = 0
    skipped: int = 0
    # The number of failures of each test. They are not counted by case, because a case's id
    # changes when the test's parameters are edited.
    failed: Counter[str] = field(default_factory=Counter)
    # The ids of each test's failing cases.
    cases: dict[str, set[str]] = field(default_factory=dict)
    # The runner's report of each failure, by the name in the report's heading.
    failures: dict[str, str] = field(default_factory=dict)
    # The runner that ran each failing test.
    runners: dict[str, RunnerFormat] = field(default_factory=dict)

    @property
    def ran_no_test(self) -> bool:
        """Whether a runner said that it skipped all tests or found none."""
        if self.ran or self.reports_failure:
            return False
        return bool(self.skipped or self.found_nothing)

    def text_about(self, tests: list[str]) -> str:
        """Return the longest failure report of each of the first ten tests, or else its name."""
        texts = []
        for test in tests[:10]:
            word = re.compile(rf"(?<!\w){re.escape(name_in_source(test))}(?!\w)")
            reports = [text for heading, text in self.failures.items() if word.search(heading)]
            texts.append(max(reports, key=len, default=test))
        return "\n\n".join(dict.fromkeys(texts))

    def how_to_leave_out(self, tests: list[str], command: str) -> str:
        """Return advice on how to run `command` without these failing tests."""
        by_runner = defaultdict(list)
        for test in tests:
            by_runner[self.runners[test]].append(test)
        return " ".join(
            _how_to_leave_out(runner, names, command) for runner, names in by_runner.items()
        )


def _how_to_leave_out(runner: RunnerFormat, tests: list[str], command: str) -> str:
    if not runner.leave_out:
        return f"{runner.name} has no argument that leaves a test out, so skip them in their files."
    arguments = runner.leave_out(tests)
    # Runners match by a name's start or a part of it, so `test_add` also drops `test_add_many`.
    caveat = "and perhaps tests with similar names"
    if _SHELL_SYNTAX.search(command) or not re.search(runner.program, command):
        advice = f"To leave them out, {caveat}, give {runner.name} these arguments"
        return f"{advice}: {shlex.join(arguments)}"
    if arguments[0] == "--" and "--" in command.split():
        arguments = arguments[1:]  # The command already has the separator.
    return f"This command leaves them out, {caveat}: {command} {shlex.join(arguments)}"


def read_printout(output: str) -> Printout:
    """Parse a command's whole output, which may come from several runners.

    The caller must have removed the colour codes.
    """
    output = output.replace("\r\n", "\n")
    output = _LONG_LINE.sub(r"\1", output)  # Cut each line to 400 characters.
    printout = Printout()
    for stream in (output, *_outputs_by_package(output)):
        for runner in RUNNERS:
            # `_at_line_start` needs a line break before the first line too.
            _read_runner(printout, runner, f"\n{stream}")
    return printout


def _outputs_by_package(output: str) -> list[str]:
    """Return the output of each package in a monorepo, without the prefix on its lines."""
    lines = defaultdict(list)
    for prefix, line in _PREFIXED_LINE.findall(output):
        lines[prefix].append(line)
    return ["\n".join(package_lines) for package_lines in lines.values()]


def _read_runner(printout: Printout, runner: RunnerFormat, output: str) -> None:
    """Add to `printout` whatever part of the output is in this runner's format."""
    if _at_line_start(runner.found_nothing).search(output):
        printout.found_nothing = True
    if not _at_line_start(runner.signature).search(output):
        return
    printout.has_summary = True
    summary = "".join(match[0] for match in _at_line_start(runner.summary).finditer(output))
    skipped = _count(runner.skipped, summary)
    printout.skipped += skipped
    printout.ran += _count(runner.ran, summary)
    if runner.ran_includes_skipped:
        printout.ran -= skipped
    if _at_line_start(runner.failing).search(output):
        printout.reports_failure = True
        if _at_line_start(runner.stopped).search(output):
            printout.stopped_early = True
        _read_failing_tests(printout, runner, output)
        _read_failure_reports(printout, runner, output)


def _read_failing_tests(printout: Printout, runner: RunnerFormat, output: str) -> None:
    """Fill in `printout.failed`, `printout.cases` and `printout.runners`."""
    listings = []  # Some runners list their failures more than once.
    start = _at_line_start(runner.failures_follow).search(output)
    if start:
        for listing in _at_line_start(runner.repeats_from).split(output[start.start() :]):
            listings.append(_ids_in(listing, runner.failure))
    if not any(listings) and runner.heading and not runner.heads_passing_tests:
        # Options such as pytest's -rs remove the list of failures, but not the reports' headings.
        listings = [_ids_in(output, runner.heading)]

    failed: Counter[str] = Counter()
    for ids in listings:
        if runner.names_twice:
            ids = list(dict.fromkeys(ids))
        in_listing: Counter[str] = Counter()
        for test_id in ids:
            case = re.sub(runner.noise, "", test_id)
            test = _function_of(case, runner)
            in_listing[test] += 1
            printout.cases.setdefault(test, set()).add(case[:MAX_NAME_CHARACTERS])
            printout.runners[test] = runner
        # The listings repeat each other, so adding them up would count a failure twice.
        for test, count in in_listing.items():
            failed[test] = max(failed[test], count)
    printout.failed.update(failed)


def _read_failure_reports(printout: Printout, runner: RunnerFormat, output: str) -> None:
    """Fill in `printout.failures` with the most useful lines under each failure's heading."""
    headings = list(_at_line_start(runner.heading or runner.failure).finditer(output))
    ends = [heading.start() for heading in headings[1:]] + [len(output)]
    for heading, end in zip(headings, ends, strict=False):
        if len(printout.failures) >= MAX_SHOWN_FAILURES:
            return
        name = _id_of(heading)
        if runner.heads_passing_tests and _function_of(name, runner) not in printout.failed:
            continue
        report = output[heading.end() : end][:_LOOKED_AT_CHARACTERS]
        lines = report.split("\n")[1:]  # The first item is the rest of the heading's own line.
        useful = [line for line in lines if line.strip() and re.match(runner.telling, line)]
        text = "\n".join([name, *useful[:MAX_FAILURE_LINES]])[:MAX_FAILURE_CHARACTERS]
        printout.failures[name] = max(printout.failures.get(name, ""), text, key=len)


def _function_of(test_id: str, runner: RunnerFormat) -> str:
    """Return a case's id without its parameters: `test_add[1-2]` gives `test_add`."""
    function = re.sub(runner.parameters, lambda match: "".join(match.groups("")), test_id)
    return function[:MAX_NAME_CHARACTERS]


def _ids_in(output: str, pattern: str) -> list[str]:
    return [_id_of(match) for match in _at_line_start(pattern).finditer(output)]


def _id_of(match: re.Match[str]) -> str:
    """Return the test id in a match's groups. Mocha's ids span lines, which " > " then joins."""
    test_id = "".join(match.groups(""))
    return re.sub(r"\n +", " > ", test_id).strip()


def _at_line_start(pattern: str) -> re.Pattern[str]:
    """Compile a pattern so that it matches only after a line break.

    `re` finds a literal line break far faster than it tries `^` at every position.
    """
    return re.compile(f"\n(?:{pattern})", re.MULTILINE)


def _count(pattern: str, summary: str) -> int:
    """Add up the numbers that `pattern` captures. Without a group, count its matches."""
    total = 0
    for match in re.finditer(pattern, summary, re.MULTILINE):
        if match.groups():
            total += int(match[1][:9])
        else:
            total += 1
    return total
