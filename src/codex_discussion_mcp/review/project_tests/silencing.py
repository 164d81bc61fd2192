"""What a change does to the tests themselves, and whether that silences one. No I/O."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from codex_discussion_mcp.review.proofs.fairness import test_blocks_in
from codex_discussion_mcp.review.runs.commands import files_run_by
from codex_discussion_mcp.review.runs.switches import (
    added_lines,
    gains_a_switch,
    homes_of,
)
from codex_discussion_mcp.util.ecosystems import INLINE_TESTS, TEST_PATH, TEST_SETTINGS


@dataclass(frozen=True)
class EditedTests:
    """The texts of the changed files on both sides. A side lacks a file that is not on it."""

    command: str = ""
    old: Mapping[str, str] = field(default_factory=dict)
    new: Mapping[str, str] = field(default_factory=dict)

    def files(self) -> list[str]:
        """The changed files that are tests, or that say how tests are run."""
        names = sorted({*self.old, *self.new})
        return [name for name in names if TEST_PATH.fullmatch(name) or self._is_settings(name)]

    def existing_files(self) -> list[str]:
        """The changed files that had tests, or their settings, before the change."""
        names = [name for name in self.files() if name in self.old]
        return [*names, *self.with_old_inline_tests()]

    def need_a_run(self) -> bool:
        """Whether the old tests must run. A new file silences none, but by `it.only` or such."""
        return bool(self.existing_files()) or any(map(self._acts_on_others, self.files()))

    def with_old_inline_tests(self) -> dict[str, str]:
        """The new code of each file that ends with its own tests, and then its old tests."""
        texts = {}
        for name in self.old.keys() & self.new.keys():
            code, new_tests = _split_at_tests(name, self.new[name])
            old_tests = _split_at_tests(name, self.old[name])[1]
            if old_tests and old_tests != new_tests and not TEST_PATH.fullmatch(name):
                texts[name] = code + old_tests
        return texts

    def is_added(self, test: str) -> bool:
        return bool(homes_of(test, self.new)) and not homes_of(test, self.old)

    def adds_tests(self) -> bool:
        """Whether any file gains lines of tests, other than those that switch one off."""
        for name in {*self.files(), *self.with_old_inline_tests()}:
            if self._added_lines(name) and not self._gains_a_switch(name):
                return True
        return False

    def silences(self, test: str | None) -> bool:
        """Whether the change removes or switches off an old test that fails, and does not edit it.

        The suspects are the files that declare the test. If the runner gives no name (None), or
        one that no changed file has, as for a TAP assertion, all edited test files are suspects.
        """
        homes = homes_of(test, self._with_tests(self.old)) if test else []
        if test and homes and not homes_of(test, self._with_tests(self.new)):
            return True
        suspects = homes or self.existing_files()
        for_all_tests = list(filter(self._acts_on_others, self.files()))
        if any(map(self._gains_a_switch, [*suspects, *for_all_tests])):
            return True
        if for_all_tests and set(suspects) <= set(for_all_tests):
            return True  # No test was edited, so only the settings can have made it pass.
        shortened = [name for name in suspects if self.removed_lines(name)]
        return bool(shortened) and not any(map(self._is_rewritten, shortened))

    def removed_lines(self, name: str) -> list[str]:
        return added_lines(self._tests_in(self.new, name), self._tests_in(self.old, name))

    def _added_lines(self, name: str) -> list[str]:
        return added_lines(self._tests_in(self.old, name), self._tests_in(self.new, name))

    def _is_rewritten(self, name: str) -> bool:
        """Whether a file that loses lines gains others, or most of them move to another file."""
        if self._added_lines(name):
            return True
        removed = set(self.removed_lines(name))
        moved = [line for other in self.files() for line in self._added_lines(other)]
        return 2 * len(removed.intersection(moved)) > len(removed)

    def _tests_in(self, side: Mapping[str, str], name: str) -> str:
        text = side.get(name, "")
        if TEST_PATH.fullmatch(name) or self._is_settings(name):
            return text
        return _split_at_tests(name, text)[1]

    def _with_tests(self, side: Mapping[str, str]) -> dict[str, str]:
        return {name: text for name, text in side.items() if self._tests_in(side, name)}

    def _acts_on_others(self, name: str) -> bool:
        if self._is_settings(name):
            return True
        return name not in self.old and ".only(" in self.new[name]

    def _is_settings(self, name: str) -> bool:
        if TEST_SETTINGS.fullmatch(os.path.basename(name)):
            return True
        if name not in self.old:
            return False
        if any(f"/{name}".endswith(f"/{each}") for each in files_run_by(self.command)):
            return bool(re.search("test|check", name))  # Otherwise it is the code under test.
        if any(re.fullmatch(names, name) for names in INLINE_TESTS):
            return False
        return test_blocks_in(name, self.old[name]) != test_blocks_in(name, self.new.get(name, ""))

    def _gains_a_switch(self, name: str) -> bool:
        return gains_a_switch(name, self._tests_in(self.old, name), self._tests_in(self.new, name))


def _split_at_tests(name: str, text: str) -> tuple[str, str]:
    for names, start in INLINE_TESTS.items():
        found = re.fullmatch(names, name) and re.search(f"^(?:{start})", text, re.MULTILINE)
        if found:
            return text[: found.start()], text[found.start() :]
    return text, ""
