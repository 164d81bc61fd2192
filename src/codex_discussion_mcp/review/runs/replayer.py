"""Runs one command on a fresh copy of a state, and says what the sandbox kept from it."""

import asyncio
import math
import os
import re
import shutil
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.review.evidence import Ending
from codex_discussion_mcp.review.proofs.flakiness import MAX_PAIRS, MIN_PAIRS
from codex_discussion_mcp.review.runs.outputs import obstacles_in, plain
from codex_discussion_mcp.review.runs.printout import Printout, read_printout
from codex_discussion_mcp.sandbox.copies import Copy, is_safe, without_copies
from codex_discussion_mcp.sandbox.protocol import Sandbox
from codex_discussion_mcp.supervisor.program import TAIL_BYTES, Finished
from codex_discussion_mcp.supervisor.tempfolders import watching_disk
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.ecosystems import COMPILED, MANIFEST, NO_INSTALL, TEST_PATH
from codex_discussion_mcp.util.errors import DiscussionError, reportable
from codex_discussion_mcp.util.paths import normalised
from codex_discussion_mcp.util.wire import one_line

OUTPUT_CHARACTERS = 2000
MAX_NAMED = 5
NO_TEST_RAN = "No test seems to have run: all were skipped, or none was found."
_NOT_STARTED = (126, 127)
_PROSE = (".md", ".rst")
_CROSS_DEVICE = re.compile("cross-device|EXDEV", re.IGNORECASE)
_PATH = re.compile(r"(?<![\w./:-])(?:\.\./|/(?=[\w.-]+/))[\w./-]{1,300}")
_SHELLS_OWN = {"PWD", "OLDPWD", "PS1", "TERM", "HOSTNAME", "_"}
# Each diff is tried as it is, then as one that is there already, and then with less context. With
# $6, a test that is there already is looked for first. $7 has the shell's options. With $8,
# `go test` prints the tests that it skips. The flags saved with `go env -w` stay.
_SCRIPT = """
git=$1 root=$2 diffs=$3 shell=$4 command=$5
for name in test fix; do
  for diff in "$diffs/$name"-*; do
    [ -e "$diff" ] || continue
    apply() { "$git" -C "$root" -c core.autocrlf=false apply --whitespace=nowarn "$@" "$diff"; }
    { [ -n "$6" ] && apply --reverse --check 2>/dev/null; } || apply 2>"$diffs/said" ||
      apply --reverse --check 2>/dev/null || apply -C1 2>/dev/null ||
      { cat "$diffs/said"; echo "not applied: $name" >&2; exit; }
  done
done
rm -rf "$diffs"
if [ -n "$8" ] && flags=$(go env GOFLAGS 2>/dev/null); then export GOFLAGS="$flags -test.v"; fi
exec "$shell" $7 -c "$command" 2>&1
"""


class InconclusiveError(Exception):
    def __init__(self, reason: str, output: str = "") -> None:
        self.reason, self.output = reason, output[-OUTPUT_CHARACTERS:]


@dataclass(frozen=True)
class Run:
    ending: Ending
    how: str  # The ending, as a sentence.
    printed: str  # Its last 16 KB.
    seconds: float = 0
    printout: Printout = field(default_factory=Printout)  # From all that it printed.
    status: int | None = None

    @property
    def passed(self) -> bool:
        return self.ending == "passed"

    @property
    def is_green(self) -> bool:
        """Whether it exited with 0, and no runner reported a failure, as in `a || true`."""
        return self.passed and not self.printout.reports_failure

    @property
    def was_stopped(self) -> bool:
        return self.ending in ("timedOut", "exceeded")

    @property
    def may_have_left_tests_unrun(self) -> bool:
        """Whether a test that it does not name as failing may fail all the same."""
        return not self.is_green and (self.printout.stopped_early or not self.printout.failed)

    @property
    def output(self) -> str:
        return self.output_about(list(self.printout.failed))

    def output_about(self, tests: list[str]) -> str:
        """The failures of these tests, or else the end of what it printed."""
        failures = self.printout.text_about(tests) if self.printout.failures else ""
        return failures[:OUTPUT_CHARACTERS] or self.printed[-OUTPUT_CHARACTERS:]


@dataclass(frozen=True)
class Replayer:
    sandbox: Sandbox
    changed: Collection[str] = ()  # The files that the change under review edits.
    has_pipefail: bool = False

    def for_users_tests(self) -> Self:
        """The same, with the wider view that the user's own test command has."""
        sandbox = self.sandbox.with_access(self.access.for_users_tests())
        return replace(self, sandbox=sandbox, has_pipefail=True)

    @property
    def access(self) -> ReadAccess:
        return self.sandbox.copies.access

    async def run(
        self,
        state: State,
        command: str,
        test: Sequence[FileDiff] = (),
        fix: Sequence[FileDiff] = (),
        *,
        seconds: float | None = None,
        may_have_test: bool = False,
    ) -> Run:
        """Raises InconclusiveError if the command never began."""
        if not command.strip() or "\0" in command:
            raise InconclusiveError("The command is empty, or has a NUL.")
        edited = [name for file in (*test, *fix) for name in file.names]
        for name in edited:
            if not is_safe(name) or self.access.hides_name(f"{self.access.root}/{name}"):
                raise InconclusiveError(f"A diff names {name!r}, which is no file of the copy.")
        seconds = seconds or timing.REPLAY

        async def attempt(sandbox: Sandbox) -> Run:
            async with sandbox.copy(state) as copy, watching_disk(copy.folder):
                variables = {"CI": "true"}  # Without it, some runners wait for changes for ever.
                # An install needs the user's cache, so it is left out unless it would differ.
                if not _has_a_manifest([*self.changed, *edited]):
                    variables |= NO_INSTALL
                copy = replace(copy, variables=variables | copy.variables)
                root = sandbox.seen_root(copy)
                _write_diffs(copy, test, fix)
                words = self._words(command, copy, root, may_have_test)
                words.append("1" if any(name.endswith("go.mod") for name in state.files) else "")
                denied = await sandbox.originals_to_deny(state, edited)
                began = time.monotonic()
                done = await sandbox.run(words, replace(copy, denied=denied), seconds)
                elapsed = time.monotonic() - began
            run = await asyncio.to_thread(_run_of, done, root, elapsed)
            if not run.is_green:
                await asyncio.to_thread(_raise_if_denied, done.output, denied)
            return run

        try:
            run = await attempt(self.sandbox)
            with_whole_copy = self.sandbox.without_overlay()
            # A folder in an overlay's lower layer cannot be renamed.
            if with_whole_copy and not run.passed and _CROSS_DEVICE.search(run.printed):
                run = await attempt(with_whole_copy)
        except (OSError, DiscussionError) as error:
            raise InconclusiveError(reportable(error).message) from None
        return run

    def _words(self, command: str, copy: Copy, root: Path, may_have_test: bool) -> list[str]:
        # Codex may have spelled out the path of the copy in which it tried the command.
        command = without_copies(command, "project", str(root))
        command = without_copies(command, "tmp", copy.variables["TMPDIR"])
        path = self.access.variables["PATH"]
        git = shutil.which("git", path=path) or "git"
        bash = shutil.which("bash", path=path)
        arguments = [git, str(root), f"{root}/.git/diffs", bash or "/bin/sh", command]
        arguments.append("1" if may_have_test else "")
        arguments.append("-o pipefail" if bash and self.has_pipefail else "")
        return ["/bin/sh", "-c", _SCRIPT, "sh", *arguments]

    # Where a run differs from one in the user's terminal

    def explain(self, run: Run, test_text: str = "") -> str:
        """What may be behind a failure, with the cures. It can be empty."""
        sentences = [] if run.ending == "failed" else [run.how]
        sentences += obstacles_in(
            f"{run.how}\n{run.output}\n{run.printed}", self.sandbox.no_sockets
        )
        if self.sandbox.left_out:
            sentences.append(self.sandbox.left_out)
        return " ".join([*sentences, *self.withheld(f"{run.printed}\n{test_text}")])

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
        copies, root = self.sandbox.copies, self.access.root
        names = [*copies.ignored.small_files, *copies.ignored.dependencies]
        if self.sandbox.shows_build_output:
            names += copies.ignored.build_output
        newest = 0.0
        for name in {*sources, *self.changed}:
            if TEST_PATH.fullmatch(name) or name.endswith(_PROSE):
                continue
            is_on_disk = state.files.get(name) == copies.disk.files.get(name)
            newest = max(newest, _changed_at(root / name) if is_on_disk else math.inf)
        products = [name for name in names if COMPILED.fullmatch(os.path.basename(name))]
        stale = [name for name in products if _changed_at(root / name) < newest]
        if not stale:
            return None
        return (
            f"An ignored build product is older than the sources: {', '.join(stale[:MAX_NAMED])}. "
            "If the command loads it, have the command build it first."
        )


def _run_of(done: Finished, root: Path, seconds: float) -> Run:
    whole = plain(done.output.decode(errors="replace")).replace(f"{root}/", "")
    step = re.search(rb"^not applied: (\w+)", done.errors, re.MULTILINE)
    if step:
        raise InconclusiveError(f"The {step[1].decode()} does not apply: {one_line(whole, 300)}")
    ending: Ending = "failed" if done.status else "passed"
    how = f"Exit status {done.status}."
    if done.exceeded:
        ending, how = "exceeded", done.exceeded
    elif done.status is None:
        ending, how = "timedOut", f"The command timed out after {seconds:.0f} s."
    elif done.status in _NOT_STARTED:
        ending, how = "notStarted", "A program of the command was not found, or cannot be run."
    return Run(ending, how, whole[-TAIL_BYTES:], seconds, read_printout(whole), done.status)


def _raise_if_denied(output: bytes, denied: Sequence[Path]) -> None:
    """A run that failed on one of the user's own files says nothing of the state in the copy."""
    for path in denied:
        if bytes(path) in output:
            raise InconclusiveError(
                f"The command loads your own {path}, and not the version in the copy that is "
                "tested. Have it load the project's code from its working folder, for example "
                "with PYTHONPATH=src, or keep its environment inside the project.",
                output[-OUTPUT_CHARACTERS:].decode(errors="replace"),
            )


def wants_another_pair(pairs: int, seconds: float, at_least: int = MIN_PAIRS) -> bool:
    """A test that fails half of the time looks right in five pairs of runs once in 1,024 tries."""
    if pairs < at_least:
        return True
    return pairs < MAX_PAIRS and seconds + seconds / pairs <= timing.REPEATED_RUNS


def is_named(name: str, text: str) -> bool:
    return name in text and bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![.-]?\w)", text))


def _write_diffs(copy: Copy, test: Sequence[FileDiff], fix: Sequence[FileDiff]) -> None:
    folder = copy.root / ".git/diffs"
    folder.mkdir(parents=True)
    for step, files in {"test": test, "fix": fix}.items():
        for number, file in enumerate(files):
            (folder / f"{step}-{number:05}").write_bytes((file.text or "").encode())


def _has_a_manifest(names: Iterable[str]) -> bool:
    return any(MANIFEST.fullmatch(os.path.basename(name)) for name in names)


def _changed_at(path: Path) -> float:
    """For a folder, the time of its newest entry. 0 for what cannot be read."""
    try:
        paths = [path, *path.iterdir()] if path.is_dir() else [path]
        return max(each.lstat().st_mtime for each in paths)
    except OSError:
        return 0
