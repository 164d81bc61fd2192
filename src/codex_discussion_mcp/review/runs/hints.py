"""Explains how a run in the sandbox may differ from a run in the user's terminal.

The sandbox hides files and variables and has no network, so a command can fail for reasons that
have nothing to do with the code. This module looks at the file system, but starts no process.
"""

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

MAX_NAMED = 5  # The most files or variables that one hint lists.
_PROSE = (".md", ".rst")
# A path that may lead out of the project, such as "../shared/data" or "/opt/tool/bin". The path in
# a URL does not match.
_PATH = re.compile(r"(?<![\w./:-])(?:\.\./|/(?=[\w.-]+/))[\w./-]{1,300}")
# Variables that describe the user's shell session. No hint suggests passing them to a run.
_SHELL_VARIABLES = {"PWD", "OLDPWD", "PS1", "TERM", "HOSTNAME", "_"}


@dataclass(frozen=True)
class RunHints:
    """Writes hints about a run, from what the sandbox shows and hides."""

    access: ReadAccess
    disk: State  # The working tree.
    changed: Collection[str] = ()  # The files that the change under review edits.
    ignored: Collection[str] = ()  # The files and folders that git ignores, and that a run sees.
    no_sockets: str | None = None  # Why a command can open no socket, if it cannot.
    left_out: str | None = None  # A sentence about the file systems that a run does not see.

    def explain(self, run: Run, test_text: str = "") -> str:
        """Return the possible causes of a failed run with their remedies, or "" if none is known.

        `test_text` is further text to search for hidden files and variables, such as the command.
        """
        sentences = []
        if run.ending != "failed":
            sentences.append(run.how)
        sentences += obstacles_in(f"{run.how}\n{run.output}\n{run.printed}", self.no_sockets)
        if self.left_out:
            sentences.append(self.left_out)
        sentences += self.withheld(f"{run.printed}\n{test_text}")
        return " ".join(sentences)

    def excuse_for(self, output: str, changed_tests: str) -> str | None:
        """Return why the sandbox, and not the change, may have broken the project's tests, or None.

        `output` is from the failing run, and `changed_tests` is the text of the edited test files.
        """
        text = f"{output}\n{changed_tests}"
        needed = []
        for name in self.changed:
            if self.access.hides_versions_of(name) and is_named(os.path.basename(name), text):
                needed.append(name)
        needed = list(dict.fromkeys([*needed, *self.hidden_files(output)]))
        if needed:
            flags = " ".join(f"--allow-read {shlex.quote(name)}" for name in needed)
            names = ", ".join(needed)
            return f"The failing tests need {names}, which the policy hides. Give {flags}."
        return " ".join(obstacles_in(output, self.no_sockets, is_certain=True)) or None

    def withheld(self, text: str) -> list[str]:
        """Return hints about the files and variables that `text` mentions and a run cannot see.

        A hidden file that the text does not mention is never named as a possible cause.
        """
        sentences = []
        files = self.hidden_files(text)
        names = sorted(set(self.access.withheld) - _SHELL_VARIABLES)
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
        """Return the paths in `text` that exist, but lie outside the folders a run may read."""
        outside = []
        for name in dict.fromkeys(_PATH.findall(text)):
            path = normalised(self.access.project / name)
            contains_the_project = self.access.root.is_relative_to(path)
            if contains_the_project or path.parts[1] in ("dev", "proc"):
                continue
            if os.path.exists(path) and not self.access.is_in_scope(path):
                outside.append(name)
        return outside[:MAX_NAMED]

    def hidden_files(self, text: str) -> list[str]:
        """Return the files that the policy hides and `text` mentions by name.

        Outside the project, only files and folders whose names begin with a dot are considered.
        """
        root = self.access.root
        hidden = sorted(path for path in self.access.hidden if os.path.exists(path))
        inside = [path for path in hidden if path.is_relative_to(root)]
        dotfiles = [path for path in hidden if path.name[0] == "." and path not in inside]
        named = [path for path in (*inside, *dotfiles) if is_named(path.name, text)]
        return [str(path).removeprefix(f"{root}/") for path in named][:MAX_NAMED]

    def stale_builds(self, state: State, sources: Iterable[str] = ()) -> str | None:
        """Return a warning if a git-ignored build product is older than the sources, or else None.

        The sources are the files in `sources` and the changed files, other than tests and docs.
        """
        root = self.access.root
        newest = 0.0
        for name in {*sources, *self.changed}:
            if TEST_PATH.fullmatch(name) or name.endswith(_PROSE):
                continue
            if state.files.get(name) == self.disk.files.get(name):
                newest = max(newest, _modified_at(root / name))
            else:
                # The tested version is not the one on disk, so every product counts as stale.
                newest = math.inf
        products = [name for name in self.ignored if COMPILED.fullmatch(os.path.basename(name))]
        stale = [name for name in products if _modified_at(root / name) < newest]
        if not stale:
            return None
        return (
            f"An ignored build product is older than the sources: {', '.join(stale[:MAX_NAMED])}. "
            "If the command loads it, have the command build it first."
        )


def is_named(name: str, text: str) -> bool:
    """Return whether `text` has `name` as a whole name: ".env" is not in ".env.example"."""
    if name not in text:
        return False
    return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![.-]?\w)", text))


def _modified_at(path: Path) -> float:
    """Return a path's modification time, or 0 on an error. A folder's entries count too."""
    try:
        paths = [path]
        if path.is_dir():
            paths += path.iterdir()
        return max(entry.lstat().st_mtime for entry in paths)
    except OSError:
        return 0
