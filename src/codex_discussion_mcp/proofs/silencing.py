"""What a change does to the tests themselves, and whether that silences one. No I/O."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from codex_discussion_mcp.base.ecosystems import INLINE_TESTS, TEST_PATH, TEST_SETTINGS
from codex_discussion_mcp.proofs.fairness import count_switches, files_run_by, test_blocks_in
from codex_discussion_mcp.proofs.runners import Report, own_name

_IGNORES_A_FAILURE = re.compile(r"\|\| *(true|:|exit 0|echo)|^[ \t]*exit 0|^\t@?-\w", re.MULTILINE)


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

    def need_a_run(self) -> bool:
        """A change that only adds test files can silence a test only by `it.only` or such."""
        edited = [name for name in self.files() if name in self.old or self._acts_on_others(name)]
        return bool(edited or self.with_old_inline_tests())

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

    def silences(self, test: str, with_old_tests: Report, with_new_tests: Report) -> bool:
        """Whether the change deletes or skips this test, and does not only edit it."""
        homes = homes_of(test, {name: self.old[name] for name in self._with_tests(self.old)})
        if homes and not homes_of(test, {n: self.new[n] for n in self._with_tests(self.new)}):
            return True
        if any(map(self._gains_a_switch, homes)):
            return True
        # What is left is a removed case of a test that stays, and a setting that leaves it out.
        if (
            with_new_tests.ran >= with_old_tests.ran
            and with_new_tests.skipped <= with_old_tests.skipped
        ):
            return False
        if homes:
            return all(map(self._only_loses_lines, homes))
        # Its name is in no changed file. A TAP runner, for one, names only the assertion.
        return bool(self._shrunk()) or any(map(self._acts_on_others, self.files()))

    def silences_something(self, *, is_runner_known: bool) -> bool:
        """The same for old tests that fail with no name.

        A known runner that names none could not compile them, which an honest change causes too.
        """
        if is_runner_known:
            return False
        return bool(self._shrunk()) or any(map(self._gains_a_switch, self.files()))

    def _shrunk(self) -> list[str]:
        """The test files that the change deletes, or only takes lines out of."""
        return [name for name in self.files() if name in self.old and self._only_loses_lines(name)]

    def _with_tests(self, side: Mapping[str, str]) -> Iterable[str]:
        for name, text in side.items():
            if (
                TEST_PATH.fullmatch(name)
                or self._is_settings(name)
                or _split_at_tests(name, text)[1]
            ):
                yield name

    def _acts_on_others(self, name: str) -> bool:
        return self._is_settings(name) or (name not in self.old and self._gains_a_switch(name))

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
        def count(text: str) -> int:
            return count_switches(name, text) + len(_IGNORES_A_FAILURE.findall(text))

        return count(self.new.get(name, "")) > count(self.old.get(name, ""))

    def _only_loses_lines(self, name: str) -> bool:
        return set(self.new.get(name, "").splitlines()) <= set(self.old[name].splitlines())


def homes_of(test: str, texts: Mapping[str, str]) -> list[str]:
    """The files among `texts` that declare this test. A test may be named by its whole file."""
    own = own_name(test)
    in_no_comment = r"^(?![ \t]*(?:#(?!\[)|//|/?\*))"
    word = re.compile(rf"{in_no_comment}.*(?<!\w){re.escape(own)}(?!\w)", re.MULTILINE)
    named = [name for name in texts if f"/{name}".endswith("/" + re.split("::| > ", test)[0])]
    return [name for name in named or texts if name.endswith(own) or word.search(texts[name])]


def _split_at_tests(name: str, text: str) -> tuple[str, str]:
    for names, start in INLINE_TESTS.items():
        found = re.fullmatch(names, name) and re.search(f"^(?:{start})", text, re.MULTILINE)
        if found:
            return text[: found.start()], text[found.start() :]
    return text, ""
