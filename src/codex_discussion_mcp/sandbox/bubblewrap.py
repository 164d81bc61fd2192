"""Runs a replay on Linux as the user's terminal would: at the project's own path, with sockets.

This is a sandbox of our own, in which Codex takes no part. It has its own network, processes and
users, and no capability. `mounts.py` says what it sees. A seccomp filter closes the ways out that
no namespace does: vsock, io_uring and kernel keys.
"""

import errno
import os
import platform
import shutil
import struct
import sys
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from codex_discussion_mcp.codex.home import installation
from codex_discussion_mcp.git.command import zero_ended
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.sandbox import premount
from codex_discussion_mcp.sandbox.codex import NotStartedError, own_variables, run_wrapped
from codex_discussion_mcp.sandbox.copies import Copy, CopyFactory
from codex_discussion_mcp.sandbox.dependencies import program_folders
from codex_discussion_mcp.sandbox.mounts import Mounts
from codex_discussion_mcp.sandbox.reuse import FrozenLayers
from codex_discussion_mcp.supervisor.program import Finished
from codex_discussion_mcp.supervisor.tempfolders import in_thread
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.ecosystems import OFFLINE
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.system import system

_FLAGS = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--seccomp", "9"),
)
_OPEN_FILES = 'exec "$@" 8<"$0/arguments" 9<"$0/seccomp"'
# Linux mounts no new /proc while parts of the old one are masked. The old one is no substitute:
# it shows every process's command line. And without any, /dev/fd and /proc/self/exe are missing.
_NO_PROC = "Can't mount proc"
_UNMASK = "In a container, start it with `--security-opt systempaths=unconfined`"


class UnavailableError(Exception):
    """Bubblewrap cannot be used on this machine. The message says why."""


@dataclass(frozen=True)
class Bubblewrap:
    copies: CopyFactory
    program: str
    left_out: str | None = None
    uses_overlay: bool = True
    no_sockets = None
    shows_build_output = True

    @classmethod
    async def open(cls, copies: CopyFactory, codex_programs: Sequence[Path]) -> Self:
        """Returns a sandbox that has been seen to start here."""
        reason = system().no_namespace
        if reason:
            raise UnavailableError(reason)
        if not seccomp_filter(platform.machine()):
            raise UnavailableError(f"we have no seccomp filter for {platform.machine()}")
        shipped = (installation(program) / "codex-resources/bwrap" for program in codex_programs)
        reason = "bubblewrap was not found"
        for program in filter(None, (shutil.which(str(each)) for each in (*shipped, "bwrap"))):
            try:
                async with copies.new_folder() as folder:
                    (folder / "project").mkdir()
                    trial, sandbox = Copy(folder, copies.access.root, {}), cls(copies, program)
                    mounts = await sandbox._mount(trial)
                    await sandbox._start(mounts, [":"], trial, timing.GIT)
                # The project's frozen layers have whiteouts, and must last for a whole round.
                uses_overlay = not mounts.has_layers_in_memory
                return cls(copies, program, mounts.describe_left_out(), uses_overlay)
            except (OSError, DiscussionError) as error:
                reason = str(error)
                if _NO_PROC in reason:
                    raise UnavailableError(f"{reason}. {_UNMASK}") from None
        raise UnavailableError(reason)

    def with_access(self, access: ReadAccess) -> Self:
        return replace(self, copies=replace(self.copies, access=access))

    def without_overlay(self) -> Self | None:
        return replace(self, uses_overlay=False) if self.uses_overlay else None

    @cached_property
    def _frozen(self) -> FrozenLayers:
        return FrozenLayers(self.copies)

    @asynccontextmanager
    async def copy(self, state: State) -> AsyncIterator[Copy]:
        """A copy for one run, which sees it at the project's own path."""
        copies, access = self.copies, self.copies.access
        async with copies.new_folder() as folder:
            root, layers = folder / "project", []
            if self.uses_overlay:
                layers = await self._frozen.of(state)
                root.mkdir()
            else:
                files = await copies.files_of(state)
                await copies.write(files, copies.ignored.small_files, root, seen_at=access.root)
                await copies.add_git(root, state.head, state.files, copies.objects_in_a_replay)
            programs = [str(each) for each in program_folders(access.project, access.root)]
            variables = {"PATH": ":".join([*programs, access.variables["PATH"]]), "TMPDIR": "/tmp"}
            variables["CODEX_DISCUSSION_COPY"] = str(access.root)
            yield Copy(folder, access.project, OFFLINE | variables, layers)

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
        """Starts bubblewrap, and waits for the command.

        Nothing outside the sandbox gets a variable. They go by a file, which `ps` hides.
        """
        arguments = [*_FLAGS, *mounts.arguments]
        for name, value in (own_variables(self.copies.access) | copy.variables).items():
            arguments += ["--setenv", name, value]
        launcher = ["/bin/sh", "-c", _OPEN_FILES, str(copy.folder)]
        preparations = []
        if os.stat(os.devnull).st_uid == os.getuid():
            preparations.append(premount.READ_ONLY_DEVICES)
            arguments += ["--remount-ro", "/proc"]
        if mounts.has_layers_in_memory:
            preparations += [premount.LAYERS_IN_MEMORY, str(mounts.layers)]
        if preparations:
            launcher += [sys.executable, "-I", "-S", premount.__file__, *preparations]
        (copy.folder / "seccomp").write_bytes(seccomp_filter(platform.machine()) or b"")
        (copy.folder / "arguments").write_bytes(zero_ended(arguments))
        launcher += [self.program, "--args", "8", "--"]
        return await run_wrapped(launcher, words, copy.project, {}, seconds)

    async def originals_to_deny(self, state: State, edited: Collection[str]) -> list[Path]:
        return []  # The copy lies over them.

    def seen_root(self, copy: Copy) -> Path:
        return self.copies.access.root

    def _mounts(self, copy: Copy) -> Mounts:
        ignored, store = self.copies.ignored, self.copies.store
        mounts = Mounts(self.copies.access, copy.folder)
        mounts.add_machine()
        # A compiled module of the working tree must not pass for one of the reviewed state.
        built = (name for name in ignored.build_output if os.path.basename(name) != "__pycache__")
        mounts.add_project(copy, [*ignored.dependencies, *built])
        for source in (store.objects, *store.borrowed):
            mounts.add_overlay(source, self.copies.objects_in_a_replay(source))
        return mounts


# For each machine: its id in the kernel's audit system, and the numbers of `socket`, then of
# `add_key`, `request_key`, `keyctl` and `io_uring_setup`.
_MACHINES = {
    "x86_64": (0xC000003E, 41, (248, 249, 250, 425)),
    "aarch64": (0xC00000B7, 198, (217, 218, 219, 425)),
}
_AF_VSOCK = 40
_X32_CALLS = 0x40000000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_CALL, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000


def seccomp_filter(machine: str) -> bytes | None:
    """The program in the kernel's own form, or None for a machine that we have no numbers for."""
    if machine not in _MACHINES:
        return None
    architecture, socket_call, refused_calls = _MACHINES[machine]
    refuse = (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS)
    # A jump has the number of steps to skip if its test holds, and then if it does not.
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), refuse]
    program += [(_LOAD, 0, 0, _CALL), (_IF_AT_LEAST, 0, 1, _X32_CALLS), refuse]
    for call in refused_calls:
        program += [(_IF_EQUAL, 0, 1, call), refuse]
    program += [(_IF_EQUAL, 0, 3, socket_call), (_LOAD, 0, 0, _FIRST_ARGUMENT)]
    program += [(_IF_EQUAL, 0, 1, _AF_VSOCK), refuse, (_RETURN, 0, 0, _ALLOW)]
    return b"".join(struct.pack("HBBI", *step) for step in program)
