"""One `codex app-server` process, from its start until the last of its tree is gone."""

import asyncio
import errno
import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

from codex_discussion_mcp import MARKER_VARIABLE
from codex_discussion_mcp.codex import events, launch
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.commands import server_arguments
from codex_discussion_mcp.codex.events import Notice, parse_notice
from codex_discussion_mcp.codex.home import settings_files
from codex_discussion_mcp.codex.refusals import failed_start
from codex_discussion_mcp.codex.rpc import Connection
from codex_discussion_mcp.codex.values import TokenUsage
from codex_discussion_mcp.supervisor.executor import Executor
from codex_discussion_mcp.supervisor.login import Login, LoginLock
from codex_discussion_mcp.supervisor.losses import STDERR_BYTES, death, lost, with_stderr
from codex_discussion_mcp.supervisor.tree import ProcessTree, scan
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.conditions import Observable, until
from codex_discussion_mcp.util.errors import DiscussionError, reportable
from codex_discussion_mcp.util.paths import Stamp
from codex_discussion_mcp.util.wire import Json

PIPE_CLOSE_SECONDS = 0.1  # For the exit status and the end of stderr to arrive.
STDIN, STDOUT, STDERR = range(3)
_NOT_A_PROGRAM = (errno.ENOENT, errno.ENOEXEC, errno.EACCES)

log = logging.getLogger(__name__)


class Child(Observable, asyncio.SubprocessProtocol):
    """One Codex process, and the connection to it.

    Its `listeners` get every notice. The last is `Disconnected`, after the tree has gone.
    """

    _transport: asyncio.SubprocessTransport
    _stdin: asyncio.WriteTransport
    _stamp: Stamp
    _login_was_due: bool

    def __init__(self, how: launch.Launch, login: Login) -> None:
        super().__init__()
        self._how = how
        self._login = login
        # Whoever lists processes can tell by this value which executor is this child's.
        self._environment = launch.environment() | {MARKER_VARIABLE: secrets.token_hex(4)}
        self._lock = LoginLock(login)
        self._connection = Connection(self._write, self._on_notification, self.retire)
        self.codex = Codex(self._connection)
        self.tree = ProcessTree()
        self.listeners: list[Callable[[Notice], None]] = []
        # Warnings and token counts from before there was a listener.
        self.unheard: list[Notice] = []
        self._is_ready = self._is_ending = self._is_gone = self._pipes_closed = False
        self._reason: DiscussionError | None = None  # None if it died by itself.
        self._stderr = b""
        self._scans_due = 0
        self._overhearers: list[Callable[[Notice], None]] = []
        self._executor: Executor | None = None
        self._needs_executor = False

    async def run(self) -> None:
        """Starts the process, watches it and cleans up. Never cancel this: `retire` ends it."""
        try:
            await self._lock.take_if_needed(lambda: not self._is_ending)
            if not self._is_ending:
                await self._watch(await self._spawn())
                await self._clean_up()
        except Exception as error:
            self._end(reportable(error))
        finally:
            self._lock.release()
            await self.stop_executor()
            self._is_gone = True
            self.announce()

    async def ready(self) -> None:
        await until([self], lambda: self._is_ready or self._is_gone)
        if self._reason and not self._is_ready:
            died = self._reason.details.get("kind") in ("exited", "killed")
            raise failed_start(self._reason) if died else self._reason

    async def gone(self) -> None:
        await until([self], lambda: self._is_gone)

    def is_usable(self) -> bool:
        if not self._is_ending and self.tree.condition() == "dead":
            self._end(None)
        if self._needs_executor and self._executor and self._executor.tree.condition() == "dead":
            self.retire(death(None, "Codex's executor"))
        return not self._is_ending

    @property
    def trees(self) -> list[ProcessTree]:
        return [self.tree, self._executor.tree] if self._executor else [self.tree]

    def start_executor(self) -> Executor:
        """The process that runs this child's commands. It starts once, and ends with the child."""
        if self._is_ending:
            raise self._reason or death(None)
        if not self._executor:
            self._executor = Executor(self._how.words(), self._environment, self._on_executor_lost)
        return self._executor

    def rely_on_executor(self) -> None:
        """From now on, the loss of the executor ends the child, and so its turn."""
        self._needs_executor = True
        self._on_executor_lost()

    async def stop_executor(self) -> None:
        if self._executor:
            await self._executor.stop()

    @contextmanager
    def overhearing(self, listener: Callable[[Notice], None]) -> Iterator[None]:
        """Adds a listener for the block. Notices are still kept for the first of `listeners`."""
        self._overhearers.append(listener)
        try:
            yield
        finally:
            self._overhearers.remove(listener)

    def is_current(self) -> bool:
        """Whether a Codex that started now would be the same program, with the same set-up."""
        if not self._is_ready:
            return True
        with suppress(DiscussionError):
            return (
                not (self._login.is_in_keyring or self.codex.has_expired_login)
                and self._login.is_due() == self._login_was_due
                and self._how.executable() == self.codex.executable
                and self._stamp.holds()
            )
        return False

    def retire(self, reason: DiscussionError | None = None, *, scanned: bool = False) -> None:
        if not self._is_ending:
            if not scanned:
                scan(*self.trees)
            self._end(reason or lost("retired", "Codex was shut down."))

    # asyncio's callbacks

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(STDIN))
        self.tree.track(self._transport.get_pid())

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == STDOUT:
            self._connection.feed(data)
        else:
            log.debug("Codex's stderr: %r", data[:1000])
            self._stderr = (self._stderr + data)[-STDERR_BYTES:]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd != STDERR:
            self._end(None)

    def process_exited(self) -> None:
        self._end(None)
        self.announce()

    def connection_lost(self, exc: Exception | None) -> None:
        self._pipes_closed = True
        self.announce()

    # Running

    async def _spawn(self) -> str:
        executable, login = self._how.executable(), self._login
        self._stamp = Stamp.of([Path(executable), login.file, *settings_files(login.home)])
        try:
            await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                executable,
                *server_arguments(self._how),
                env=self._environment,
                cwd="/",  # In a project, Codex and its launcher would load that project's config.
                pass_fds=self._lock.descriptors,
                process_group=0,  # Ctrl-C must reach us alone, so that we can store the turn's end.
            )
        except OSError as error:
            if error.errno not in _NOT_A_PROGRAM:
                raise
            raise DiscussionError(
                "CODEX_NOT_FOUND",
                f"Cannot run {executable!r}: {error.strerror}. Reinstall Codex, or name another "
                "with --codex-command.",
            ) from None
        return executable

    def _write(self, data: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(data)

    def _on_notification(self, method: str, params: Json) -> None:
        # Without its executor Codex would go on with the turn, and tell only the model.
        if self._reason and self._executor and self._reason is self._executor.loss:
            return
        notice = parse_notice(method, params)
        if notice:
            if isinstance(notice.event, events.ItemSeen) and notice.event.item.kind == "command":
                scan(*self.trees)
                self._scans_due = 2  # Its own children come a moment later.
            for listener in (*self.listeners, *self._overhearers):
                listener(notice)
            if not self.listeners and isinstance(notice.event, events.Warned | TokenUsage):
                self.unheard.append(notice)

    def _on_executor_lost(self) -> None:
        if self._needs_executor and self._executor and self._executor.loss:
            self.retire(self._executor.loss)

    async def _watch(self, executable: str) -> None:
        async with asyncio.TaskGroup() as group:
            watchers = [
                group.create_task(self._watch_processes()),
                group.create_task(self._watch_answers(executable)),
            ]
            await until([self], lambda: self._is_ending)
            for watcher in watchers:
                watcher.cancel()

    async def _watch_processes(self) -> None:
        frozen_ticks = 0
        while frozen_ticks < timing.FROZEN_TICKS:
            await asyncio.sleep(timing.TICK)
            condition = self.tree.condition()
            if condition == "dead":
                self._end(None)
            frozen_ticks = frozen_ticks + 1 if condition == "frozen" else 0
            if self._scans_due:
                self._scans_due -= 1
                scan(*self.trees)
        self.retire(lost("frozen", "Codex was frozen (stopped by a signal)."))

    async def _initialize(self, executable: str) -> None:
        await self.codex.initialize(executable)
        self.codex.programs = self.tree.find_codex(launch.SUBCOMMAND)
        self.codex.launchers_path = self.tree.added_to_path()
        self._stamp |= Stamp.of(self.codex.programs)
        has_lock = bool(self._lock.descriptors)
        await self._login.prepare(self.codex, has_lock)
        if has_lock:  # It may have just written the login itself.
            self._stamp |= Stamp.of([self._login.file])
        self._login_was_due = self._login.is_due()
        if not self.codex.has_expired_login:  # Or it goes on trying, and must do so alone.
            self._lock.release()
        self._is_ready = True
        self.announce()

    async def _watch_answers(self, executable: str) -> None:
        """Probes Codex itself, not the model, which may think in silence for an hour."""
        try:
            await self._initialize(executable)
        except Exception as error:
            return self.retire(reportable(error))
        while True:
            await asyncio.sleep(timing.PROBE_TICKS * timing.TICK)
            await self.codex.ping()

    # Ending

    def _end(self, reason: DiscussionError | None) -> None:
        """Begins the child's end. The first reason that is given stands."""
        if not self._is_ending:
            self._is_ending, self._reason = True, reason
            self.announce()

    async def _let_exit(self) -> None:
        """Closes stdin, on which Codex stores what it has, such as a new login, and exits."""
        self._stdin.close()
        for _ in range(timing.EXIT_TICKS if self._reason else 0):
            if await until([self], lambda: self.tree.condition() != "running", timing.TICK):
                break
        await until([self], lambda: self._pipes_closed, PIPE_CLOSE_SECONDS)

    async def _clean_up(self) -> None:
        await self._let_exit()
        # Read before the kill, or it would be the status of that.
        reason = self._reason or death(self._transport.get_returncode())
        await self.stop_executor()
        await self.tree.end()
        await until([self], lambda: self._pipes_closed, PIPE_CLOSE_SECONDS)
        self._transport.close()
        is_loss = "kind" in reason.details  # Or else we refused it as it started.
        self._reason = with_stderr(reason, self._stderr) if is_loss else reason
        log.info("Child %d ended: %s", self._transport.get_pid(), self._reason)
        self._connection.close(self._reason)
        listeners, self.listeners = self.listeners, []
        for listener in (*listeners, *self._overhearers):
            listener(Notice(events.Disconnected(self._reason)))
