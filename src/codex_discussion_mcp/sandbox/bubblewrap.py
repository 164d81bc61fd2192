"""Our own sandbox on Linux, for replays: the commands that the server itself runs on a copy.

A command runs as it would in the user's terminal: it sees the copy at the project's real path, and
it can open sockets. Codex takes no part. The sandbox has its own network, process and user
namespaces, and no capabilities. `mounts.py` builds its file system. A seccomp filter blocks what
namespaces do not isolate: vsock, io_uring and the kernel's keyrings.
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
# Bubblewrap reads its arguments from file descriptor 8, and the seccomp filter from 9. This script
# opens both files, which are in the folder $0, and then starts the command "$@".
_OPEN_FILES = 'exec "$@" 8<"$0/arguments" 9<"$0/seccomp"'
# Bubblewrap's error where parts of /proc are masked, as in a container: Linux then refuses to mount
# a new one. There is no workaround. The existing /proc would show every process's command line, and
# with no /proc at all, /dev/fd and /proc/self/exe would be missing.
_NO_PROC = "Can't mount proc"
_UNMASK = "In a container, start it with `--security-opt systempaths=unconfined`"


class UnavailableError(Exception):
    """Bubblewrap cannot be used on this machine. The message says why."""


@dataclass(frozen=True)
class Bubblewrap:
    """A `Sandbox` that uses the bubblewrap executable `program`."""

    copies: CopyFactory
    program: str
    left_out: str | None = None
    uses_overlay: bool = True
    no_sockets = None
    shows_build_output = True

    @classmethod
    async def open(cls, copies: CopyFactory, codex_programs: Sequence[Path]) -> Self:
        """Return a sandbox that has passed a trial start, or raise UnavailableError.

        The bubblewrap that comes with Codex is tried first, and then the one on PATH.
        """
        reason = system().no_namespace
        if reason:
            raise UnavailableError(reason)
        if not seccomp_filter(platform.machine()):
            raise UnavailableError(f"we have no seccomp filter for {platform.machine()}")
        shipped = [installation(program) / "codex-resources/bwrap" for program in codex_programs]
        reason = "bubblewrap was not found"
        for candidate in (*shipped, "bwrap"):
            program = shutil.which(str(candidate))
            if not program:
                continue
            try:
                async with copies.new_folder() as folder:
                    (folder / "project").mkdir()
                    trial = Copy(folder, copies.access.root, {})
                    sandbox = cls(copies, program)
                    mounts = await sandbox._prepare_mounts(trial)
                    await sandbox._start(mounts, [":"], trial, timing.GIT)
                # The project's lower layers need whiteouts and must outlive a run, so they cannot
                # be kept in one run's memory. Where the disk cannot hold them, copy for each run.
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
        """Provide a copy of `state` for one run, which will see it at the project's real path."""
        copies = self.copies
        access = copies.access
        async with copies.new_folder() as folder:
            root = folder / "project"
            layers = []
            if self.uses_overlay:
                layers = await self._frozen.of(state)
                root.mkdir()
            else:
                files = await copies.files_of(state)
                await copies.write(files, copies.ignored.small_files, root, seen_at=access.root)
                await copies.add_git(root, state.head, state.files, copies.objects_in_a_replay)
            programs = [str(path) for path in program_folders(access.project, access.root)]
            variables = {
                "PATH": ":".join([*programs, access.variables["PATH"]]),
                "TMPDIR": "/tmp",
                "CODEX_DISCUSSION_COPY": str(access.root),
            }
            yield Copy(folder, access.project, OFFLINE | variables, layers)

    async def run(self, words: list[str], copy: Copy, seconds: float) -> Finished:
        """Run a command in the copy. Do not use that copy again.

        Preparing a second run, outside the sandbox, would follow any symlinks that the first made.
        """
        mounts = await self._prepare_mounts(copy)
        return await self._start(mounts, words, copy, seconds)

    async def _prepare_mounts(self, copy: Copy) -> Mounts:
        try:
            return await in_thread(lambda _: self._build_mounts(copy))
        except OSError as error:
            raise NotStartedError(str(error)) from None

    async def _start(
        self, mounts: Mounts, words: list[str], copy: Copy, seconds: float
    ) -> Finished:
        """Start bubblewrap, and wait for the command.

        The processes outside the sandbox get an empty environment. The command's variables are
        passed in a file, because `ps` would show them on a command line.
        """
        arguments = [*_FLAGS, *mounts.arguments]
        for name, value in (own_variables(self.copies.access) | copy.variables).items():
            arguments += ["--setenv", name, value]
        launcher = ["/bin/sh", "-c", _OPEN_FILES, str(copy.folder)]
        preparations = []
        # Root owns the files in /dev and /proc, so a command run as root could change them.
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
        return []  # The copy is mounted over the originals, so no command can reach them.

    def seen_root(self, copy: Copy) -> Path:
        return self.copies.access.root

    def _build_mounts(self, copy: Copy) -> Mounts:
        ignored = self.copies.ignored
        store = self.copies.store
        mounts = Mounts(self.copies.access, copy.folder)
        mounts.add_machine()
        # Python could load bytecode from the user's working tree in place of the tested source.
        built = (name for name in ignored.build_output if os.path.basename(name) != "__pycache__")
        mounts.add_project(copy, [*ignored.dependencies, *built])
        for source in (store.objects, *store.borrowed):
            mounts.add_overlay(source, self.copies.objects_in_a_replay(source))
        return mounts


# For each CPU architecture: its AUDIT_ARCH value, the system call number of `socket`, and the
# numbers of the refused calls `add_key`, `request_key`, `keyctl` and `io_uring_setup`.
_MACHINES = {
    "x86_64": (0xC000003E, 41, (248, 249, 250, 425)),
    "aarch64": (0xC00000B7, 198, (217, 218, 219, 425)),
}
_AF_VSOCK = 40
_X32_CALLS = 0x40000000  # The x32 ABI has its own numbers for the same calls, from here upwards.
# The opcodes of classic BPF.
_LOAD = 0x20
_IF_EQUAL = 0x15
_IF_AT_LEAST = 0x35
_RETURN = 0x06
# Offsets in the kernel's `struct seccomp_data`.
_CALL = 0
_ARCHITECTURE = 4
_FIRST_ARGUMENT = 16
# SECCOMP_RET_ALLOW and SECCOMP_RET_ERRNO.
_ALLOW = 0x7FFF0000
_FAIL_WITH = 0x00050000


def seccomp_filter(machine: str) -> bytes | None:
    """Return the seccomp filter as a BPF program, or None for an unknown CPU architecture."""
    if machine not in _MACHINES:
        return None
    architecture, socket_call, refused_calls = _MACHINES[machine]
    refuse = (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS)
    # Each instruction has an opcode, the number of instructions to skip if its test is true, the
    # number to skip if it is false, and an operand.
    program = [
        # Refuse the calls of any other architecture or ABI, since their numbers differ.
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 1, 0, architecture),
        refuse,
        (_LOAD, 0, 0, _CALL),
        (_IF_AT_LEAST, 0, 1, _X32_CALLS),
        refuse,
    ]
    for call in refused_calls:
        program += [(_IF_EQUAL, 0, 1, call), refuse]
    program += [
        # Refuse `socket(AF_VSOCK, ...)`, and allow everything else.
        (_IF_EQUAL, 0, 3, socket_call),
        (_LOAD, 0, 0, _FIRST_ARGUMENT),
        (_IF_EQUAL, 0, 1, _AF_VSOCK),
        refuse,
        (_RETURN, 0, 0, _ALLOW),
    ]
    return b"".join(struct.pack("HBBI", *step) for step in program)
