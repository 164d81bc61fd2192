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
from codex_discussion_mcp.review.runs.outputs import plain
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

MAX_READ_BYTES = 4 * 2**20
MAX_READ_BYTES_IN_ALL = 64 * 2**20
_CROSS_DEVICE = re.compile("cross-device|EXDEV", re.IGNORECASE)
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


@dataclass(frozen=True)
class SandboxReplayer:
    sandbox: Sandbox
    changed: Collection[str] = ()  # The files that the change under review edits.
    has_pipefail: bool = False

    def for_users_tests(self) -> Self:
        sandbox = self.sandbox.with_access(self.access.for_users_tests())
        return replace(self, sandbox=sandbox, has_pipefail=True)

    @property
    def access(self) -> ReadAccess:
        return self.sandbox.copies.access

    @cached_property
    def hints(self) -> RunHints:
        sandbox, ignored = self.sandbox, self.sandbox.copies.ignored
        seen = [*ignored.small_files, *ignored.dependencies]
        if sandbox.shows_build_output:
            seen += ignored.build_output
        disk = sandbox.copies.disk
        return RunHints(self.access, disk, self.changed, seen, sandbox.no_sockets, sandbox.left_out)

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
        edited = [name for file in (*test, *fix) for name in file.names]
        for name in edited:
            if not is_safe(name) or self.access.hides_name(f"{self.access.root}/{name}"):
                raise InconclusiveError(f"A diff names {name!r}, which is no file of the copy.")
        seconds = seconds or timing.REPLAY
        changed = [*self.changed, *edited, *(file.name for file in earlier_fix or ())]

        async def attempt(sandbox: Sandbox) -> Run:
            async with sandbox.copy(state) as copy, watching_disk(copy.folder):
                variables = {"CI": "true"}  # Without it, some runners wait for changes for ever.
                # An install needs the user's cache, so it is left out unless it would differ.
                if not _has_a_manifest(changed):
                    variables |= NO_INSTALL
                copy = replace(copy, variables=variables | copy.variables)
                root = sandbox.seen_root(copy)
                _write_diffs(copy, test, fix)
                words = self._words(command, copy, root, may_have_test=earlier_fix is not None)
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

    async def texts(self, state: State, names: Iterable[str]) -> dict[str, str]:
        store, access = self.sandbox.copies.store, self.access
        texts = dict.fromkeys(sorted(set(names) & state.files.keys()), "")
        stored = [name for name in texts if not (name in state.unstored or access.hides_file(name))]
        sizes = await store.sizes(object_id(state.files[name]) for name in stored)
        wanted, room = [], MAX_READ_BYTES_IN_ALL
        for name in stored:
            size = sizes.get(object_id(state.files[name]), room + 1)
            if size <= min(room, MAX_READ_BYTES):
                wanted.append(name)
                room -= size
        contents = await store.contents([state.files[name] for name in wanted])
        return texts | dict(zip(wanted, map(file_text, contents), strict=True))

    async def with_texts(self, state: State, texts: Mapping[str, str]) -> State:
        files = dict(state.files)
        for name, text in texts.items():
            (new_id,) = await self.sandbox.copies.store.add([text.encode()])
            files[name] = f"{files[name][:6]} {new_id}"
        return replace(state, files=files)

    def _words(self, command: str, copy: Copy, root: Path, *, may_have_test: bool) -> list[str]:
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


def _run_of(done: Finished, root: Path, seconds: float) -> Run:
    whole = plain(done.output.decode(errors="replace")).replace(f"{root}/", "")
    step = re.search(rb"^not applied: (\w+)", done.errors, re.MULTILINE)
    if step:
        raise InconclusiveError(f"The {step[1].decode()} does not apply: {one_line(whole, 300)}")
    return Run.of(whole, done.status, seconds, done.exceeded)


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


def _write_diffs(copy: Copy, test: Sequence[FileDiff], fix: Sequence[FileDiff]) -> None:
    folder = copy.root / ".git/diffs"
    folder.mkdir(parents=True)
    for step, files in {"test": test, "fix": fix}.items():
        for number, file in enumerate(files):
            (folder / f"{step}-{number:05}").write_bytes((file.text or "").encode())


def _has_a_manifest(names: Iterable[str]) -> bool:
    return any(MANIFEST.fullmatch(os.path.basename(name)) for name in names)
