"""Reads what a test command printed, in time that is linear in its length. No I/O.

A runner is recognised by its summary first. Its failures are read only if that summary reports
one, so a log line is never taken for a test.
"""

import re
import shlex
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from codex_discussion_mcp.review.runs.runners import RUNNERS, RunnerFormat, own_name

MAX_NAME_CHARACTERS = 200
MAX_FAILURE_CHARACTERS = 1200
MAX_FAILURE_LINES = 15
MAX_SHOWN_FAILURES = 200
_LOOKED_AT_CHARACTERS = 20_000  # After the heading of a failure.
_LONG_LINE = re.compile(r"^(.{400}).+", re.MULTILINE)
# `pnpm -r` begins each line with "packages/a test: ", and turbo with "a:test: ".
_PACKAGES_LINE = re.compile(r"^([\w@./-]++[ :]test(?:[:-]?\w)*+):(?: (.*))?$", re.MULTILINE)
_SHELL_SYNTAX = re.compile(r"[;&|<>()`#\n]")


@dataclass
class Printout:
    """What the runners said in one run. For an unknown runner it is empty."""

    has_summary: bool = False
    reports_failure: bool = False
    found_nothing: bool = False
    stopped_early: bool = False
    ran: int = 0
    skipped: int = 0
    # The number of failures for each test function. Whole ids would shift with their parameters.
    failed: Counter[str] = field(default_factory=Counter)
    cases: dict[str, set[str]] = field(default_factory=dict)  # The whole ids, by test function.
    failures: dict[str, str] = field(default_factory=dict)  # The text about each, by its heading.
    runners: dict[str, RunnerFormat] = field(
        default_factory=dict
    )  # By the test that failed under it.

    @property
    def ran_no_test(self) -> bool:
        if self.ran or self.reports_failure:
            return False
        return bool(self.skipped or self.found_nothing)

    def text_about(self, tests: list[str]) -> str:
        """What the runner said of these failing tests."""
        texts = []
        for test in tests[:10]:
            word = re.compile(rf"(?<!\w){re.escape(own_name(test))}(?!\w)")
            about_it = [text for heading, text in self.failures.items() if word.search(heading)]
            texts.append(max(about_it, key=len, default=test))
        return "\n\n".join(dict.fromkeys(texts))

    def how_to_leave_out(self, tests: list[str], command: str) -> str:
        """A sentence on how to run `command` without these failing tests."""
        by_runner = defaultdict(list)
        for test in tests:
            by_runner[self.runners[test]].append(test)
        return " ".join(
            _how_to_leave_out(each, names, command) for each, names in by_runner.items()
        )


def _how_to_leave_out(runner: RunnerFormat, tests: list[str], command: str) -> str:
    if not runner.leave_out:
        return f"{runner.name} has no argument that leaves a test out, so skip them in their files."
    arguments = runner.leave_out(tests)
    if _SHELL_SYNTAX.search(command) or not re.search(runner.program, command):
        return f"To leave them out, give {runner.name} these arguments: {shlex.join(arguments)}"
    if arguments[0] == "--" and "--" in command.split():
        arguments = arguments[1:]
    return f"This command leaves them out: {command} {shlex.join(arguments)}"


def read_printout(output: str) -> Printout:
    """Reads the whole output of a command, without colours. It may have run several runners."""
    output = _LONG_LINE.sub(r"\1", output.replace("\r\n", "\n"))
    printout = Printout()
    for stream in (output, *_streams_of_packages(output)):
        for runner in RUNNERS:
            _read_runner(printout, runner, f"\n{stream}")
    return printout


def _streams_of_packages(output: str) -> list[str]:
    """The output of each package of a workspace, without the prefix on its lines."""
    lines = defaultdict(list)
    for prefix, line in _PACKAGES_LINE.findall(output):
        lines[prefix].append(line)
    return ["\n".join(each) for each in lines.values()]


def _read_runner(printout: Printout, runner: RunnerFormat, output: str) -> None:
    if _line(runner.found_nothing).search(output):
        printout.found_nothing = True
    if not _line(runner.signature).search(output):
        return
    printout.has_summary = True
    summary = "".join(match[0] for match in _line(runner.summary).finditer(output))
    skipped = _count(runner.skipped, summary)
    printout.skipped += skipped
    printout.ran += _count(runner.ran, summary)
    if runner.ran_includes_skipped:
        printout.ran -= skipped
    if _line(runner.failing).search(output):
        printout.reports_failure = True
        printout.stopped_early |= bool(_line(runner.stopped).search(output))
        _read_names(printout, runner, output)
        _read_texts(printout, runner, output)


def _read_names(printout: Printout, runner: RunnerFormat, output: str) -> None:
    listings = []
    start = _line(runner.failures_follow).search(output)
    if start:
        for listing in _line(runner.repeats_from).split(output[start.start() :]):
            listings.append(_ids_in(listing, runner.failure))
    if not any(listings) and runner.heading and not runner.heads_passing_tests:
        listings = [_ids_in(output, runner.heading)]  # pytest's -rs, for one, drops its list.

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
        for test, count in in_listing.items():
            failed[test] = max(failed[test], count)
    printout.failed.update(failed)


def _read_texts(printout: Printout, runner: RunnerFormat, output: str) -> None:
    headings = list(_line(runner.heading or runner.failure).finditer(output))
    ends = [heading.start() for heading in headings[1:]] + [len(output)]
    for heading, end in zip(headings, ends, strict=False):
        if len(printout.failures) >= MAX_SHOWN_FAILURES:
            return
        name = _id_of(heading)
        if runner.heads_passing_tests and _function_of(name, runner) not in printout.failed:
            continue
        lines = output[heading.end() : end][:_LOOKED_AT_CHARACTERS].split("\n")[1:]
        telling = [line for line in lines if line.strip() and re.match(runner.telling, line)]
        text = "\n".join([name, *telling[:MAX_FAILURE_LINES]])[:MAX_FAILURE_CHARACTERS]
        printout.failures[name] = max(printout.failures.get(name, ""), text, key=len)


def _function_of(test_id: str, runner: RunnerFormat) -> str:
    function = re.sub(runner.parameters, lambda match: "".join(match.groups("")), test_id)
    return function[:MAX_NAME_CHARACTERS]


def _ids_in(output: str, pattern: str) -> list[str]:
    return [_id_of(match) for match in _line(pattern).finditer(output)]


def _id_of(match: re.Match[str]) -> str:
    return re.sub(r"\n +", " > ", "".join(match.groups(""))).strip()


def _line(pattern: str) -> re.Pattern[str]:
    """A pattern for the start of a line. `re` finds a line break far faster than it tries `^`."""
    return re.compile(f"\n(?:{pattern})", re.MULTILINE)


def _count(pattern: str, summary: str) -> int:
    total = 0
    for match in re.finditer(pattern, summary, re.MULTILINE):
        total += int(match[1][:9]) if match.groups() else 1
    return total
