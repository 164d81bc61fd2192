"""A `Replayer` that starts no process. A Python function stands for each command."""

import io
import sys
import unittest
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.review.runs.hints import RunHints
from codex_discussion_mcp.review.runs.run import Run
from reviews import CHECK

UNITTEST = "python3 -m unittest"
_IN_MEMORY = "100644 ="  # The rest of such an entry is the file's text.


def state_of(files):
    return State(files={name: _IN_MEMORY + text for name, text in files.items()})


def hints_for(root=Path("/project"), hidden=(), variables=(), **more):
    hidden = frozenset(root / name for name in hidden)
    access = ReadAccess(root, root, None, "disk", hidden, (), (), (), (), {}, None, None)
    return RunHints(replace(access, withheld=variables), State(), **more)


def check_value(files):
    """What CHECK does."""
    if "value" not in files:
        return "cat: value: No such file or directory\n", 2
    return files["value"], int(files["value"] != "right\n")


def run_unittest(files):
    """The real unittest in this process, on each test_*.py, with the project's values.py."""
    modules = {Path(name).stem: ModuleType(Path(name).stem) for name in files if ".py" in name}
    tests = unittest.TestSuite()
    with patch.dict(sys.modules, modules):
        for name in sorted(modules, key=lambda name: name.startswith("test_")):
            exec(files[f"{name}.py"], vars(modules[name]))
            tests.addTest(unittest.defaultTestLoader.loadTestsFromModule(modules[name]))
        printed = io.StringIO()
        result = unittest.TextTestRunner(printed).run(tests)
    return printed.getvalue(), int(not result.wasSuccessful())


PROGRAMS = {
    CHECK: check_value,
    UNITTEST: run_unittest,
    "true": lambda _: ("", 0),
    "false": lambda _: ("", 1),
}


@dataclass
class ScriptedReplayer:
    """Each of `programs` takes the files' texts, and gives (output, status) or a whole `Run`."""

    programs: dict = field(default_factory=lambda: dict(PROGRAMS))
    hints: RunHints = field(default_factory=hints_for)
    store: object = None  # For the states of a real repository.
    log: list = field(default_factory=list)  # "with" or "without" a fix, for each run.

    def for_users_tests(self):
        return self

    async def run(self, state, command, test=(), fix=(), **_):
        self.log.append("with" if fix else "without")
        files = await self.texts(state, state.files)
        for diff in (*test, *fix):
            signed = diff.within(files.get(diff.name, "").splitlines())
            files[diff.name] = "".join(f"{line[1:]}\n" for line in signed if line[0] != "-")
        outcome = self.programs[command](files)
        return outcome if isinstance(outcome, Run) else Run.of(*outcome, seconds=1)

    async def texts(self, state, names):
        entries = {name: state.files[name] for name in names if name in state.files}
        texts = {name: entry.removeprefix(_IN_MEMORY) for name, entry in entries.items()}
        stored = [name for name, entry in entries.items() if not entry.startswith(_IN_MEMORY)]
        if stored:
            contents = await self.store.contents([entries[name] for name in stored])
            texts |= {name: each.decode() for name, each in zip(stored, contents, strict=True)}
        return texts

    async def with_texts(self, state, texts):
        return state.with_entries(state_of(texts).files)
