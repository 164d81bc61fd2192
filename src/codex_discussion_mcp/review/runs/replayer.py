"""The `Replayer` that runs each command in a sandbox, on a fresh copy of a state."""

import asyncio
import os
import re
import shutil
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.git.store import object_id
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.review.runs.hints import RunHints
from codex_discussion_mcp.review.runs.outputs import without_colours
from codex_discussion_mcp.review.runs.run import (
    OUTPUT_CHARACTERS,
    InconclusiveError,
    Run,
)
from codex_discussion_mcp.sandbox.copies import Copy, is_safe, without_copies
from codex_discussion_mcp.sandbox.protocol import Sandbox
from codex_discussion_mcp.supervisor.program import Finished
from codex_discussion_mcp.supervisor.tempfolders import watching_disk
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.ecosystems import MANIFEST, NO_INSTALL
from codex_discussion_mcp.util.errors import DiscussionError, reportable
from codex_discussion_mcp.util.wire import file_text, one_line

MAX_READ_BYTES = 4 * 2**20  # The largest file that `texts` reads.
MAX_READ_BYTES_IN_ALL = 64 * 2**20  # The most that one call of `texts` reads.
_CROSS_DEVICE = re.compile("cross-device|EXDEV", re.IGNORECASE)

# This script runs inside the sandbox. It applies the diffs, and then runs the command.
#
# Each diff is first applied as it is. If that fails, the script checks whether the files already
# contain the diff, and then retries with one line of context. If that fails too, the script prints
# "not applied: test" or "not applied: fix" to stderr. The command's own stderr goes to stdout.
#
# The arguments after the five named ones are:
#   $6  If not empty, check first whether the files already contain each diff.
#   $7  Options for the shell that runs the command.
#   $8  If not empty, add -test.v to GOFLAGS, without which `go test` does not print the tests that
#       it skips. Reading `go env` keeps the flags that the user has saved with `go env -w`.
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


@dataclass(frozen=True)
class SandboxReplayer:
    """Implements `Replayer`, which documents the public methods."""

    sandbox: Sandbox
    changed: Collection[str] = ()  # The files that the change under review edits.
    has_pipefail: bool = False  # Whether a pipeline fails if any of its commands fails.

    def for_users_tests(self) -> Self:
        sandbox = self.sandbox.with_access(self.access.for_users_tests())
        return replace(self, sandbox=sandbox, has_pipefail=True)

    @property
    def access(self) -> ReadAccess:
        return self.sandbox.copies.access

    @cached_property
    def hints(self) -> RunHints:
        sandbox = self.sandbox
        ignored = sandbox.copies.ignored
        visible_ignored = [*ignored.small_files, *ignored.dependencies]
        if sandbox.shows_build_output:
            visible_ignored += ignored.build_output
        return RunHints(
            access=self.access,
            disk=sandbox.copies.disk,
            changed=self.changed,
            ignored=visible_ignored,
            no_sockets=sandbox.no_sockets,
            left_out=sandbox.left_out,
        )

    async def run(
        self,
        state: State,
        command: str,
        test: Sequence[FileDiff] = (),
        fix: Sequence[FileDiff] = (),
        *,
        seconds: float | None = None,
        earlier_fix: Sequence[FileDiff] | None = None,
    ) -> Run:
        if not command.strip() or "\0" in command:
            raise InconclusiveError("The command is empty, or has a NUL.")
        edited: list[str] = []
        for file in (*test, *fix):
            edited += file.names
        for name in edited:
            if not is_safe(name) or self.access.hides_name(f"{self.access.root}/{name}"):
                raise InconclusiveError(f"A diff names {name!r}, which is no file of the copy.")
        seconds = seconds or timing.REPLAY
        changed = [*self.changed, *edited]
        if earlier_fix:
            changed += [file.name for file in earlier_fix]

        async def attempt(sandbox: Sandbox) -> Run:
            async with sandbox.copy(state) as copy, watching_disk(copy.folder):
                # Without CI=true, some test runners start in watch mode and never exit.
                variables = {"CI": "true"}
                # Tools such as uv reinstall the project before a run, which needs the user's
                # package cache. Turn that off, unless a manifest such as pyproject.toml changed.
                if not _has_a_manifest(changed):
                    variables |= NO_INSTALL
                copy = replace(copy, variables=variables | copy.variables)
                root = sandbox.seen_root(copy)
                _write_diffs(copy, test, fix)
                words = self._script_command(
                    command,
                    copy,
                    root,
                    may_have_test=earlier_fix is not None,
                    uses_go=any(name.endswith("go.mod") for name in state.files),
                )
                denied = await sandbox.originals_to_deny(state, edited)
                began = time.monotonic()
                done = await sandbox.run(words, replace(copy, denied=denied), seconds)
                elapsed = time.monotonic() - began
            run = await asyncio.to_thread(_as_run, done, root, elapsed)
            if not run.is_green:
                await asyncio.to_thread(_raise_if_denied, done.output, denied)
            return run

        try:
            run = await attempt(self.sandbox)
            with_whole_copy = self.sandbox.without_overlay()
            # Renaming a folder in an overlay's lower layer fails with EXDEV, so retry such a run
            # on a real copy. See https://kernel.org/doc/Documentation/filesystems/overlayfs.txt.
            if with_whole_copy and not run.passed and _CROSS_DEVICE.search(run.printed):
                run = await attempt(with_whole_copy)
        except (OSError, DiscussionError) as error:
            raise InconclusiveError(reportable(error).message) from None
        return run

    async def texts(self, state: State, names: Iterable[str]) -> dict[str, str]:
        store = self.sandbox.copies.store
        access = self.access
        existing = sorted(set(names) & state.files.keys())
        readable = []
        for name in existing:
            if name not in state.unstored and not access.hides_versions_of(name):
                readable.append(name)

        sizes = await store.sizes(object_id(state.files[name]) for name in readable)
        to_read = []
        bytes_left = MAX_READ_BYTES_IN_ALL
        for name in readable:
            size = sizes.get(object_id(state.files[name]))
            if size is not None and size <= min(bytes_left, MAX_READ_BYTES):
                to_read.append(name)
                bytes_left -= size

        contents = await store.contents([state.files[name] for name in to_read])
        texts = dict.fromkeys(existing, "")
        for name, content in zip(to_read, contents, strict=True):
            texts[name] = file_text(content)
        return texts

    async def with_texts(self, state: State, texts: Mapping[str, str]) -> State:
        files = dict(state.files)
        for name, text in texts.items():
            (new_id,) = await self.sandbox.copies.store.add([text.encode()])
            mode = files[name][:6]  # An entry is a mode and an object id: "100644 e69de29...".
            files[name] = f"{mode} {new_id}"
        return replace(state, files=files)

    def _script_command(
        self, command: str, copy: Copy, root: Path, *, may_have_test: bool, uses_go: bool
    ) -> list[str]:
        """Return the command line that runs `command` through `_SCRIPT`."""
        # The command may contain paths of the copy in which Codex tried it. Point them at this one.
        command = without_copies(command, "project", str(root))
        command = without_copies(command, "tmp", copy.variables["TMPDIR"])
        path = self.access.variables["PATH"]
        git = shutil.which("git", path=path) or "git"
        bash = shutil.which("bash", path=path)
        check_first = "1" if may_have_test else ""
        shell_options = "-o pipefail" if bash and self.has_pipefail else ""
        verbose_go = "1" if uses_go else ""
        arguments = [git, str(root), f"{root}/.git/diffs", bash or "/bin/sh", command]
        arguments += [check_first, shell_options, verbose_go]
        return ["/bin/sh", "-c", _SCRIPT, "sh", *arguments]


def _as_run(done: Finished, root: Path, seconds: float) -> Run:
    """Convert the script's result to a `Run`. Raise InconclusiveError if a diff did not apply."""
    output = without_colours(done.output.decode(errors="replace"))
    output = output.replace(f"{root}/", "")
    not_applied = re.search(rb"^not applied: (\w+)", done.errors, re.MULTILINE)
    if not_applied:
        step = not_applied[1].decode()
        raise InconclusiveError(f"The {step} does not apply: {one_line(output, 300)}")
    return Run.of(output, done.status, seconds, done.exceeded)


def _raise_if_denied(output: bytes, denied: Sequence[Path]) -> None:
    """Raise InconclusiveError if a failed run's output mentions one of the `denied` paths.

    These are the user's original files, which an editable install, for example, loads instead of
    the copy's. Such a run says nothing about the state that is being tested.
    """
    for path in denied:
        if bytes(path) in output:
            raise InconclusiveError(
                f"The command loads your own {path}, and not the version in the copy that is "
                "tested. Have it load the project's code from its working folder, for example "
                "with PYTHONPATH=src, or keep its environment inside the project.",
                output[-OUTPUT_CHARACTERS:].decode(errors="replace"),
            )


def _write_diffs(copy: Copy, test: Sequence[FileDiff], fix: Sequence[FileDiff]) -> None:
    """Write each diff to a numbered file in the folder where `_SCRIPT` looks for it."""
    folder = copy.root / ".git/diffs"
    folder.mkdir(parents=True)
    for step, files in {"test": test, "fix": fix}.items():
        for number, file in enumerate(files):
            (folder / f"{step}-{number:05}").write_bytes((file.text or "").encode())


def _has_a_manifest(names: Iterable[str]) -> bool:
    return any(MANIFEST.fullmatch(os.path.basename(name)) for name in names)
