"""Checks a proof's diffs for a fix that makes the test pass without repairing the code. No I/O.

Such a fix edits the test, skips it, or changes how tests are run. A proof is refused only where
that is certain. A mere suspicion adds a caveat to the proof.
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

# A path that contains "test" (but not "latest"), or a word such as "spec", "check" or "repro".
_MAY_BE_A_TEST = re.compile(
    r"(?<!la)test|(?<![a-z])(specs?|e2e|check|verify|repro\w*)(?![a-z])", re.IGNORECASE
)
# A file that may hold a test's expected output, such as "fixtures/a.json" or "result.golden".
_DATA = re.compile(
    r"(.*/)?(fixtures?|golden|expected)/.*|.*\.(golden|expected|out|txt|[ct]sv|log|md|rst)"
)
_BEFORE_THE_FIX = "Edit tests, snapshots and their settings in the test step, before proof_test."


@dataclass(frozen=True)
class Diffs:
    """A proof's command, and the diffs of its two steps: first the test, then the fix.

    `originals` has the text of each edited file as it is before both steps.
    """

    command: str
    test: list[FileDiff]
    fix: list[FileDiff]
    originals: Mapping[str, str]

    def refusal(self) -> str | None:
        """Return why this fix would prove nothing and what to do instead, or None if it is fair."""
        programs = list(files_run_by(self.command))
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
                if any(f"/{name}".endswith(f"/{program}") for program in programs):
                    return (
                        f"The fix edits {name}, which the command runs as its check. If that is "
                        "the faulty code, write a test that calls it, and run the test."
                    )
            added_text = "\n".join(file.lines("+"))
            if self._edits_a_test_block(file) or count_switches(file.name, added_text):
                return f"The fix changes a test or how it is run, in {file.name}. {_BEFORE_THE_FIX}"
        return None

    def caveats(self) -> Iterator[str]:
        """Yield a warning for each edit that is suspicious, but no reason to refuse the proof."""
        for file in self.test:
            is_for_tests = _may_be_a_test(file.name) or self._edits_a_test_block(file, is_test=True)
            if _removed_lines(file) and not is_for_tests:
                yield f"The test step changes {file.name}, which may be the code under test."
        for file in self.fix:
            if _may_be_a_test(file.name) or _changes_a_doctest(file):
                yield f"The fix edits what may be a test, in {file.name}."
        if all(_DATA.fullmatch(file.name) for file in self.fix):
            yield "The fix edits only data or text, which may be what the test expects."

    def lines_only_in_test(self) -> dict[str, list[str]]:
        """Return, for each existing file that the test edits, the lines that are new to it."""
        lines = {}
        for file in self.test:
            if not file.is_new:
                original = {line.strip() for line in self._original(file.name)}
                lines[file.name] = [line for line in file.lines("+") if line not in original]
        return lines

    def _original(self, name: str) -> list[str]:
        return self.originals.get(name, "").split("\n")

    def _after_the_test(self, name: str) -> list[str]:
        """Return a file's lines after the test step, each prefixed with "+" if added, else " "."""
        test = next((file for file in self.test if file.name == name), FileDiff(name, ""))
        return [line for line in test.within(self._original(name)) if line[0] != "-"]

    def _edits_the_test_step(self, fix: FileDiff, name: str) -> bool:
        """Return whether the fix undoes or alters what the test step did to the file `name`.

        Both steps may edit one file, as with Rust's inline tests, if they edit different lines.
        """
        test = next((file for file in self.test if name in file.names), None)
        if test is None:
            return False
        if test.is_new or fix.is_new:
            return True
        if not test.hunks or not fix.hunks:  # A rename, for example, has no lines to compare.
            return True
        restored_lines = _removed_lines(test).intersection(fix.lines("+"))
        if restored_lines:
            return True

        before_fix = self._after_the_test(name)
        written_by_test = {index for index, line in enumerate(before_fix) if line[0] == "+"}
        index = 0  # The position in `before_fix` that the loop has reached.
        # `within` gives every line of the file, each with its sign in the diff: "+", "-" or " ".
        for line in fix.within([signed[1:] for signed in before_fix]):
            sign = line[0]
            if index in written_by_test and _has_a_word(line):
                if sign == "-":
                    return True  # The fix removes a line of the test.
                if sign != " " and index - 1 in written_by_test:
                    return True  # The fix inserts a line between two lines of the test.
            if sign != "+":
                index += 1
        return False

    def _edits_a_test_block(self, file: FileDiff, *, is_test: bool = False) -> bool:
        """Return whether a diff edits tests or test settings in a file that has other content too.

        Examples are `mod tests` in a Rust file, and `[tool.pytest]` in pyproject.toml. `is_test`
        says that the diff belongs to the test step, and not to the fix.
        """
        if is_test:
            old_lines = self._original(file.name)
        else:
            old_lines = [line[1:] for line in self._after_the_test(file.name)]
        if "doctest" in self.command and _changes_a_doctest(file):
            return True

        blocks = list(TEST_BLOCKS.items())
        # A launcher such as make or npm, or a script, may call any other launcher.
        if LAUNCHER.search(self.command) or _starts_with_a_path(self.command):
            blocks += LAUNCHER_BLOCKS.items()
        for name_pattern, opening in blocks:
            if re.fullmatch(name_pattern, os.path.basename(file.name)):
                block_lines = _lines_in_blocks(file.within(old_lines), opening)
                if any(line[0] != " " and _has_a_word(line) for line in block_lines):
                    return True
        return False


def test_blocks_in(name: str, text: str) -> list[str]:
    """Return the lines that hold tests or test settings, in a file that has other content too."""
    signed_lines = [f" {line}" for line in text.split("\n")]
    block_lines: list[str] = []
    for name_pattern, opening in [*TEST_BLOCKS.items(), *LAUNCHER_BLOCKS.items()]:
        if re.fullmatch(name_pattern, os.path.basename(name)):
            block_lines += _lines_in_blocks(signed_lines, opening)
    return block_lines


def _lines_in_blocks(signed_lines: list[str], opening: str) -> Iterator[str]:
    """Yield the lines of each block whose first line matches the pattern `opening`.

    Each line begins with "+", "-" or " ", as in a diff. A block that opens with a `[table]` header
    lasts until the next header. Any other block has the lines indented under its first line.
    """
    header = None  # The first line of the current block, or None outside a block.
    header_indentation = 0
    for line in signed_lines:
        text = line[1:].lstrip()
        indentation = len(line) - len(text)
        if header and text:
            if header.startswith("["):
                if line[1] == "[":
                    header = None
            elif indentation <= header_indentation:
                header = None
        if text and not header and re.match(opening, text):
            header = text
            header_indentation = indentation
        if header:
            yield line


def _starts_with_a_path(command: str) -> bool:
    """Return whether the command's program is given by its path, as in `./check.sh`."""
    words = command.split()
    return bool(words) and "/" in words[0]


def _shadows_a_runner(name: str) -> bool:
    """Return whether `python -m pytest` or `-m unittest` would load this file as the runner."""
    return name.partition("/")[0].removesuffix(".py") in ("pytest", "unittest")


def _may_be_a_test(name: str) -> bool:
    return bool(TEST_PATH.fullmatch(name) or _MAY_BE_A_TEST.search(name))


def _changes_a_doctest(file: FileDiff) -> bool:
    """Return whether a diff removes a `>>> ` line, or the expected result on the line below."""
    for hunk in file.hunks:
        follows_a_prompt = False
        for line in hunk.lines:
            if line.startswith("+"):
                continue
            is_prompt = line[1:].lstrip().startswith(">>> ")
            if line.startswith("-") and (is_prompt or follows_a_prompt):
                return True
            follows_a_prompt = is_prompt
    return False


def _removed_lines(file: FileDiff) -> set[str]:
    """Return the lines that a diff removes and does not add back, ignoring mere punctuation."""
    removed = {line for line in file.lines("-") if _has_a_word(line)}
    return removed - set(file.lines("+"))


def _has_a_word(line: str) -> bool:
    return any(character.isalnum() for character in line)
