"""Says how a run in the sandbox may differ from one in the user's terminal. It starts nothing."""

import math
import os
import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.review.runs.outputs import obstacles_in
from codex_discussion_mcp.review.runs.run import Run
from codex_discussion_mcp.util.ecosystems import COMPILED, TEST_PATH
from codex_discussion_mcp.util.paths import normalised

MAX_NAMED = 5
_PROSE = (".md", ".rst")
_PATH = re.compile(r"(?<![\w./:-])(?:\.\./|/(?=[\w.-]+/))[\w./-]{1,300}")
_SHELLS_OWN = {"PWD", "OLDPWD", "PS1", "TERM", "HOSTNAME", "_"}


@dataclass(frozen=True)
class RunHints:
    access: ReadAccess
    disk: State  # The working tree.
    changed: Collection[str] = ()  # The files that the change under review edits.
    ignored: Collection[str] = ()  # The files and folders that git ignores, and that a run sees.
    no_sockets: str | None = None  # Why a command can open no socket, if it cannot.
    left_out: str | None = None  # A sentence about the file systems that a run does not see.

    def explain(self, run: Run, test_text: str = "") -> str:
        """What may be behind a failure, with the cures. It can be empty."""
        sentences = [] if run.ending == "failed" else [run.how]
        sentences += obstacles_in(f"{run.how}\n{run.output}\n{run.printed}", self.no_sockets)
        if self.left_out:
            sentences.append(self.left_out)
        return " ".join([*sentences, *self.withheld(f"{run.printed}\n{test_text}")])

    def excuse_for(self, output: str, changed_tests: str) -> str | None:
        """What the sandbox keeps from the project's tests, if their new failure involves it."""
        text = f"{output}\n{changed_tests}"
        needed = []
        for name in self.changed:
            if self.access.hides_file(name) and is_named(os.path.basename(name), text):
                needed.append(name)
        needed = list(dict.fromkeys([*needed, *self.hidden_files(output)]))
        if needed:
            flags = " ".join(f"--allow-read {shlex.quote(name)}" for name in needed)
            names = ", ".join(needed)
            return f"The failing tests need {names}, which the policy hides. Give {flags}."
        return " ".join(obstacles_in(output, self.no_sockets, is_certain=True)) or None

    def withheld(self, text: str) -> list[str]:
        """Names the hidden files and variables that this text mentions. It guesses at no other."""
        sentences = []
        files = self.hidden_files(text)
        names = sorted(set(self.access.withheld) - _SHELLS_OWN)
        variables = [name for name in names if is_named(name, text)][:MAX_NAMED]
        if files:
            sentences.append(
                f"The run may need {', '.join(files)}, which the policy hides. Allow it with "
                "--allow-read, or test without it."
            )
        outside = self._paths_outside_the_scope(text)
        if outside:
            sentences.append(
                f"The run cannot see {', '.join(outside)}. {self.access.scope_advice}."
            )
        if variables:
            sentences.append(
                f"The run lacks the user's variables {', '.join(variables)}. --pass-env passes one."
            )
        return sentences

    def _paths_outside_the_scope(self, text: str) -> list[str]:
        """The existing paths that this text names, and that a run cannot reach."""
        access, outside = self.access, []
        for name in dict.fromkeys(_PATH.findall(text)):
            path = normalised(access.project / name)
            is_on_the_way = access.root.is_relative_to(path) or path.parts[1] in ("dev", "proc")
            if not is_on_the_way and os.path.exists(path) and not access.is_in_scope(path):
                outside.append(name)
        return outside[:MAX_NAMED]

    def hidden_files(self, text: str) -> list[str]:
        """The hidden files that this text names."""
        root, hidden = self.access.root, sorted(filter(os.path.exists, self.access.hidden))
        inside = [path for path in hidden if path.is_relative_to(root)]
        dotfiles = [path for path in hidden if path.name[0] == "." and path not in inside]
        named = [path for path in (*inside, *dotfiles) if is_named(path.name, text)]
        return [str(path).removeprefix(f"{root}/") for path in named][:MAX_NAMED]

    def stale_builds(self, state: State, sources: Iterable[str] = ()) -> str | None:
        """A warning if an ignored build product predates `sources` or the change, in `state`."""
        root = self.access.root
        newest = 0.0
        for name in {*sources, *self.changed}:
            if TEST_PATH.fullmatch(name) or name.endswith(_PROSE):
                continue
            is_on_disk = state.files.get(name) == self.disk.files.get(name)
            newest = max(newest, _changed_at(root / name) if is_on_disk else math.inf)
        products = [name for name in self.ignored if COMPILED.fullmatch(os.path.basename(name))]
        stale = [name for name in products if _changed_at(root / name) < newest]
        if not stale:
            return None
        return (
            f"An ignored build product is older than the sources: {', '.join(stale[:MAX_NAMED])}. "
            "If the command loads it, have the command build it first."
        )


def is_named(name: str, text: str) -> bool:
    return name in text and bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![.-]?\w)", text))


def _changed_at(path: Path) -> float:
    """For a folder, the time of its newest entry. 0 for what cannot be read."""
    try:
        paths = [path, *path.iterdir()] if path.is_dir() else [path]
        return max(each.lstat().st_mtime for each in paths)
    except OSError:
        return 0
