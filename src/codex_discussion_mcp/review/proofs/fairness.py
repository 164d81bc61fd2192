"""Tells from its diffs whether a proof could pass without mending anything. No I/O.

Only what is certain refuses a proof. A guess gives a caveat.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.review.runs.commands import files_run_by
from codex_discussion_mcp.review.runs.switches import count_switches
from codex_discussion_mcp.util.ecosystems import (
    LAUNCHER,
    LAUNCHER_BLOCKS,
    TEST_BLOCKS,
    TEST_PATH,
    TEST_SETTINGS,
)

_MAY_BE_A_TEST = re.compile(
    r"(?<!la)test|(?<![a-z])(specs?|e2e|check|verify|repro\w*)(?![a-z])", re.IGNORECASE
)
_DATA = re.compile(
    r"(.*/)?(fixtures?|golden|expected)/.*|.*\.(golden|expected|out|txt|[ct]sv|log|md|rst)"
)
_BEFORE_THE_FIX = "Edit tests, snapshots and their settings in the test step, before proof_test."


@dataclass(frozen=True)
class Diffs:
    """A proof's two steps. `originals` has the reviewed text of the files that they edit."""

    command: str
    test: list[FileDiff]
    fix: list[FileDiff]
    originals: Mapping[str, str]

    def refusal(self) -> str | None:
        """Why this fix would prove nothing, and the cure."""
        run = list(files_run_by(self.command))
        for file in self.fix:
            for name in file.names:
                if self._edits_the_test_step(file, name):
                    return (
                        f"The fix edits what the test step wrote, in {name}. Finish the test "
                        "before proof_test, and then change only the code."
                    )
                if TEST_SETTINGS.fullmatch(os.path.basename(name)) or _shadows_a_runner(name):
                    return f"The fix changes how tests are run, in {name}. {_BEFORE_THE_FIX}"
                if TEST_PATH.fullmatch(name):
                    return f"The fix edits a file of the tests: {name}. {_BEFORE_THE_FIX}"
                if any(f"/{name}".endswith(f"/{each}") for each in run):
                    return (
                        f"The fix edits {name}, which the command runs as its check. If that is "
                        "the faulty code, write a test that calls it, and run the test."
                    )
            if self._edits_a_test_block(file) or count_switches(
                file.name, "\n".join(file.lines("+"))
            ):
                return f"The fix changes a test or how it is run, in {file.name}. {_BEFORE_THE_FIX}"
        return None

    def caveats(self) -> Iterator[str]:
        for file in self.test:
            is_for_tests = _may_be_a_test(file.name) or self._edits_a_test_block(file, is_test=True)
            if _only_removed(file) and not is_for_tests:
                yield f"The test step changes {file.name}, which may be the code under test."
        for file in self.fix:
            if _may_be_a_test(file.name) or _changes_an_example(file):
                yield f"The fix edits what may be a test, in {file.name}."
        if all(_DATA.fullmatch(file.name) for file in self.fix):
            yield "The fix edits only data or text, which may be what the test expects."

    def lines_only_in_test(self) -> dict[str, list[str]]:
        """For each file that the test extends, the lines that it alone has."""
        lines = {}
        for file in self.test:
            if not file.is_new:
                known = {line.strip() for line in self._original(file.name)}
                lines[file.name] = [line for line in file.lines("+") if line not in known]
        return lines

    def _original(self, name: str) -> list[str]:
        return self.originals.get(name, "").split("\n")

    def _after_the_test(self, name: str) -> list[str]:
        """A file as the fix finds it. The lines that the test step wrote begin with a plus."""
        test = next((file for file in self.test if file.name == name), FileDiff(name, ""))
        return [line for line in test.within(self._original(name)) if line[0] != "-"]

    def _edits_the_test_step(self, fix: FileDiff, name: str) -> bool:
        test = next((file for file in self.test if name in file.names), None)
        if test is None:
            return False
        if test.is_new or fix.is_new or not (test.hunks and fix.hunks):
            return True
        if _only_removed(test).intersection(fix.lines("+")):
            return True
        before = self._after_the_test(name)
        written, place = {n for n, line in enumerate(before) if line[0] == "+"}, 0
        for line in fix.within([each[1:] for each in before]):
            is_inside = place in written and (line[0] == "-" or place - 1 in written)
            if line[0] != " " and is_inside and _has_a_word(line):
                return True
            place += line[0] != "+"
        return False

    def _edits_a_test_block(self, file: FileDiff, *, is_test: bool = False) -> bool:
        """Whether it edits tests or their settings in a file that has more."""
        old = self._original(file.name)
        if not is_test:
            old = [line[1:] for line in self._after_the_test(file.name)]
        if "doctest" in self.command and _changes_an_example(file):
            return True
        blocks = list(TEST_BLOCKS.items())
        if LAUNCHER.search(self.command) or any("/" in word for word in self.command.split()[:1]):
            blocks += LAUNCHER_BLOCKS.items()  # One launcher, or a script, may call any other.
        for names, opening in blocks:
            if re.fullmatch(names, os.path.basename(file.name)):
                inside = _lines_in_blocks(file.within(old), opening)
                if any(line[0] != " " and _has_a_word(line) for line in inside):
                    return True
        return False


def test_blocks_in(name: str, text: str) -> list[str]:
    """The lines of a file that are tests or their settings, where the file has more than that."""
    lines = [f" {line}" for line in text.split("\n")]
    blocks = [*TEST_BLOCKS.items(), *LAUNCHER_BLOCKS.items()]
    openings = [each for names, each in blocks if re.fullmatch(names, os.path.basename(name))]
    return [line for opening in openings for line in _lines_in_blocks(lines, opening)]


def _lines_in_blocks(signed: list[str], opening: str) -> Iterator[str]:
    """A block has the lines that are indented under its first, or those up to the next [table]."""
    first, depth = None, 0
    for line in signed:
        text = line[1:].lstrip()
        indentation = len(line) - len(text)
        if first and text:
            has_ended = line[1] == "[" if first[0] == "[" else indentation <= depth
            first = None if has_ended else first
        if text and not first and re.match(opening, text):
            first, depth = text, indentation
        if first:
            yield line


def _shadows_a_runner(name: str) -> bool:
    """`python -m pytest` would run a module of that name in the project's folder."""
    return name.partition("/")[0].removesuffix(".py") in ("pytest", "unittest")


def _may_be_a_test(name: str) -> bool:
    return bool(TEST_PATH.fullmatch(name) or _MAY_BE_A_TEST.search(name))


def _changes_an_example(file: FileDiff) -> bool:
    """Whether it removes a line of a doctest, or the result that one expects."""
    for hunk in file.hunks:
        old = [line for line in hunk.lines if line[:1] != "+"]
        for before, line in zip(["", *old], old, strict=False):
            if line[:1] == "-" and ">>> " in (before[1:].lstrip()[:4], line[1:].lstrip()[:4]):
                return True
    return False


def _only_removed(file: FileDiff) -> set[str]:
    return set(filter(_has_a_word, file.lines("-"))) - set(file.lines("+"))


def _has_a_word(line: str) -> bool:
    return any(character.isalnum() for character in line)
