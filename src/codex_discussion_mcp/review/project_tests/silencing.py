"""Examines a change's edits to the tests, to see whether it silences a test that it breaks. No I/O.

To silence a test is to delete it, skip it or exclude it in the test settings. Rewriting a test is
different, because honest changes do that too.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from codex_discussion_mcp.review.proofs.fairness import test_blocks_in
from codex_discussion_mcp.review.runs.commands import files_run_by
from codex_discussion_mcp.review.runs.switches import (
    added_lines,
    files_declaring,
    gains_a_switch,
)
from codex_discussion_mcp.util.ecosystems import INLINE_TESTS, TEST_PATH, TEST_SETTINGS


@dataclass(frozen=True)
class EditedTests:
    """The test command, with the text of each changed file before and after the change.

    An added file is missing from `old`, and a deleted file from `new`.
    """

    command: str = ""
    old: Mapping[str, str] = field(default_factory=dict)
    new: Mapping[str, str] = field(default_factory=dict)

    def files(self) -> list[str]:
        """Return the changed files that are tests, or that configure how tests are run."""
        names = sorted({*self.old, *self.new})
        return [name for name in names if TEST_PATH.fullmatch(name) or self._is_settings(name)]

    def existing_files(self) -> list[str]:
        """Return the changed files that had tests or test settings before the change."""
        names = [name for name in self.files() if name in self.old]
        return [*names, *self.with_old_inline_tests()]

    def need_a_run(self) -> bool:
        """Return whether the edits could silence a test, so that the old tests must be run too.

        Adding a file cannot silence a test, unless the file has settings or an `it.only`.
        """
        if self.existing_files():
            return True
        return any(self._affects_other_files(name) for name in self.files())

    def with_old_inline_tests(self) -> dict[str, str]:
        """Return the new code followed by the old tests, for each file whose inline tests changed.

        Inline tests stand at the end of a source file, as in Rust, so the old tests cannot be
        restored by swapping whole files.
        """
        texts = {}
        for name in self.old.keys() & self.new.keys():
            code, new_tests = _split_at_tests(name, self.new[name])
            _, old_tests = _split_at_tests(name, self.old[name])
            if old_tests and old_tests != new_tests and not TEST_PATH.fullmatch(name):
                texts[name] = code + old_tests
        return texts

    def is_added(self, test: str) -> bool:
        """Return whether the change adds the test with this id."""
        return bool(files_declaring(test, self.new)) and not files_declaring(test, self.old)

    def only_add_tests(self) -> bool:
        """Return whether each edited file gains more test lines than it loses, and skips no test.

        A script that the command runs does not count, since one new line can end it early.
        """
        names = {*self.files(), *self.with_old_inline_tests()}
        for name in names:
            if self._is_run_by_the_command(name) or self._gains_a_switch(name):
                return False
            if name in self.old and len(self._added_lines(name)) <= len(self.removed_lines(name)):
                return False
        return bool(names)

    def silences(self, test: str | None) -> bool:
        """Return whether the change deletes or skips this old test, rather than rewriting it.

        `test` is an old test that fails on the new code, or None if the runner gave no name. The
        suspects are the changed files that declared it. If there are none, as for the name of a
        TAP assertion, all edited test files are suspects.
        """
        declaring: list[str] = []
        if test:
            declaring = files_declaring(test, self._files_with_tests(self.old))
            if declaring and not files_declaring(test, self._files_with_tests(self.new)):
                return True  # The test was deleted.

        suspects = declaring or self.existing_files()
        global_files = [name for name in self.files() if self._affects_other_files(name)]
        if any(self._gains_a_switch(name) for name in [*suspects, *global_files]):
            return True
        if global_files and set(suspects) <= set(global_files):
            return True  # No test was edited, so only the settings can have hidden the failure.

        # What is left is an edit that only removes lines, such as an assertion.
        shortened = [name for name in suspects if self.removed_lines(name)]
        if not shortened:
            return False
        return not any(self._is_rewritten(name) for name in shortened)

    def removed_lines(self, name: str) -> list[str]:
        """Return the lines of tests that the change removes from a file."""
        return added_lines(self._tests_in(self.new, name), self._tests_in(self.old, name))

    def _added_lines(self, name: str) -> list[str]:
        return added_lines(self._tests_in(self.old, name), self._tests_in(self.new, name))

    def _is_rewritten(self, name: str) -> bool:
        """Return whether a file gains test lines, or most of its removed lines moved elsewhere."""
        if self._added_lines(name):
            return True
        removed = set(self.removed_lines(name))
        added_elsewhere: list[str] = []
        for other in self.files():
            added_elsewhere += self._added_lines(other)
        moved = removed.intersection(added_elsewhere)
        return len(moved) > len(removed) / 2

    def _tests_in(self, side: Mapping[str, str], name: str) -> str:
        """Return the part of a file that is tests or settings. `side` is `old` or `new`."""
        text = side.get(name, "")
        if TEST_PATH.fullmatch(name) or self._is_settings(name):
            return text
        _, inline_tests = _split_at_tests(name, text)
        return inline_tests

    def _files_with_tests(self, side: Mapping[str, str]) -> dict[str, str]:
        return {name: text for name, text in side.items() if self._tests_in(side, name)}

    def _affects_other_files(self, name: str) -> bool:
        """Return whether a file can turn off other files' tests, by settings or a new `.only(`."""
        if self._is_settings(name):
            return True
        return name not in self.old and ".only(" in self.new[name]

    def _is_settings(self, name: str) -> bool:
        """Return whether the change to this file is a change to how tests are run."""
        if TEST_SETTINGS.fullmatch(os.path.basename(name)):
            return True
        if name not in self.old:
            return False
        if self._is_run_by_the_command(name):
            # A script that the command runs is taken for the code under test, unless its name
            # suggests a test script.
            return bool(re.search("test|check", name))
        if any(re.fullmatch(pattern, name) for pattern in INLINE_TESTS):
            return False
        # In a file such as pyproject.toml, only the sections about tests count.
        old_blocks = test_blocks_in(name, self.old[name])
        new_blocks = test_blocks_in(name, self.new.get(name, ""))
        return old_blocks != new_blocks

    def _is_run_by_the_command(self, name: str) -> bool:
        return any(f"/{name}".endswith(f"/{program}") for program in files_run_by(self.command))

    def _gains_a_switch(self, name: str) -> bool:
        return gains_a_switch(name, self._tests_in(self.old, name), self._tests_in(self.new, name))


def _split_at_tests(name: str, text: str) -> tuple[str, str]:
    """Split a source file into its code and its inline tests, which are "" if it has none."""
    for name_pattern, start_pattern in INLINE_TESTS.items():
        if not re.fullmatch(name_pattern, name):
            continue
        match = re.search(f"^(?:{start_pattern})", text, re.MULTILINE)
        if match:
            return text[: match.start()], text[match.start() :]
    return text, ""
