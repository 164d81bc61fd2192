"""Runs a replay on Linux as the user's terminal would: at the project's own path, with sockets.

This is a sandbox of our own. It has its own network, processes and users, and no capability.
`mounts.py` says what it sees. Codex takes no part in it.
"""

import os
import platform
import shutil
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp import timing
from codex_discussion_mcp.codex.home import installation
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.git.command import zero_ended
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.scratch.copies import Copy, CopyFactory
from codex_discussion_mcp.scratch.dependencies import OFFLINE, program_folders
from codex_discussion_mcp.scratch.mounts import Mounts
from codex_discussion_mcp.scratch.sandbox import NotStartedError, own_variables, run_wrapped
from codex_discussion_mcp.scratch.seccomp import seccomp_filter
from codex_discussion_mcp.supervisor.program import Finished
from codex_discussion_mcp.tempfolders import in_thread

_FLAGS = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--seccomp", "9"),
)
_OPEN_FILES = 'exec "$@" 8<"$0/arguments" 9<"$0/seccomp"'


@dataclass(frozen=True)
class Namespace:
    copies: CopyFactory
    bubblewrap: str
    left_out: str | None = None  # Names the file systems that a replay does not see.

    @classmethod
    async def probe(cls, copies: CopyFactory, codex_programs: Sequence[Path]) -> "Namespace | str":
        """One that has been seen to start here, or else the reason why there is none."""
        if not seccomp_filter(platform.machine()):
            return f"we have no seccomp filter for {platform.machine()}"
        shipped = (installation(program) / "codex-resources/bwrap" for program in codex_programs)
        reason = "bubblewrap was not found"
        for program in filter(None, (shutil.which(str(each)) for each in (*shipped, "bwrap"))):
            try:
                async with copies.new_folder() as folder:
                    (folder / "project").mkdir()
                    trial = Copy(folder, copies.access.root, {})
                    mounts = await cls(copies, program)._mount(trial)
                    await cls(copies, program)._start(mounts, [":"], trial, timing.GIT)
                return cls(copies, program, mounts.describe_left_out())
            except (OSError, DiscussionError) as error:
                reason = str(error)
        return reason

    @asynccontextmanager
    async def copy(self, state: State) -> AsyncIterator[Copy]:
        """A copy for one run, which sees it at the project's own path."""
        copies, access = self.copies, self.copies.access
        async with copies.new_folder() as folder:
            root = folder / "project"
            await copies.write(state, copies.ignored.small_files, root, seen_at=access.root)
            await copies.add_git(root, state.head, state.files, self._objects_path)
            programs = [str(each) for each in program_folders(access.project, access.root)]
            variables = {"PATH": ":".join([*programs, access.variables["PATH"]]), "TMPDIR": "/tmp"}
            variables["CODEX_DISCUSSION_COPY"] = str(access.root)
            yield Copy(folder, access.project, OFFLINE | variables)

    async def run(self, words: list[str], copy: Copy, seconds: float) -> Finished:
        """Runs once in a copy. A second start would follow the links that the first has made."""
        return await self._start(await self._mount(copy), words, copy, seconds)

    async def _mount(self, copy: Copy) -> Mounts:
        try:
            return await in_thread(lambda _: self._mounts(copy))
        except OSError as error:
            raise NotStartedError(str(error)) from None

    async def _start(
        self, mounts: Mounts, words: list[str], copy: Copy, seconds: float
    ) -> Finished:
        """Nothing outside the sandbox gets a variable. They go by a file, which `ps` hides."""
        arguments = [*_FLAGS, *mounts.arguments]
        for name, value in (own_variables(self.copies.access) | copy.variables).items():
            arguments += ["--setenv", name, value]
        launcher = ["/bin/sh", "-c", _OPEN_FILES, str(copy.folder)]
        if os.stat(os.devnull).st_uid == os.getuid():
            launcher += [sys.executable, "-I", "-S", str(Path(__file__).with_name("as_root.py"))]
            arguments += ["--remount-ro", "/proc"]
        (copy.folder / "seccomp").write_bytes(seccomp_filter(platform.machine()) or b"")
        (copy.folder / "arguments").write_bytes(zero_ended(arguments))
        launcher += [self.bubblewrap, "--args", "8", "--"]
        return await run_wrapped(launcher, words, copy.project, {}, seconds)

    def seen_root(self, copy: Copy) -> Path:
        return self.copies.access.root

    def _mounts(self, copy: Copy) -> Mounts:
        ignored, store = self.copies.ignored, self.copies.store
        mounts = Mounts(self.copies.access, copy.folder)
        mounts.add_machine()
        # A compiled module of the working tree must not pass for one of the reviewed state.
        built = (name for name in ignored.build_output if os.path.basename(name) != "__pycache__")
        mounts.add_project(copy.root, [*ignored.dependencies, *built])
        for source in (store.objects, *store.borrowed):
            mounts.add_overlay(source, self._objects_path(source))
        return mounts

    def _objects_path(self, source: Path) -> Path:
        """Where the replay finds git's objects: the copy's git folder covers the user's."""
        store = self.copies.store
        return Path(f"/run/objects/{[store.objects, *store.borrowed].index(source)}")
