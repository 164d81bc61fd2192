"""Runs and watches one `codex app-server` process, until it and all its descendants are gone."""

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

PIPE_CLOSE_SECONDS = 0.1  # How long to wait for the exit status and the end of stderr.
STDIN, STDOUT, STDERR = range(3)
_NOT_A_PROGRAM = (errno.ENOENT, errno.ENOEXEC, errno.EACCES)

log = logging.getLogger(__name__)


class Child(Observable, asyncio.SubprocessProtocol):
    """One `codex app-server` process, and the connection to it.

    Send requests through `codex`. Each callback in `listeners` gets every event from Codex, as a
    `Notice`. The last event is `Disconnected`, which comes after all the child's processes are
    gone.
    """

    _transport: asyncio.SubprocessTransport
    _stdin: asyncio.WriteTransport
    _stamp: Stamp  # The state of Codex's programs, login and settings files at the start.
    _login_was_due: bool  # Whether the login was about to expire when the child became ready.

    def __init__(self, how: launch.Launch, login: Login) -> None:
        super().__init__()
        self._launch = how
        self._login = login
        # The child and its executor share this random value, so a list of processes can pair them.
        self._environment = launch.environment() | {MARKER_VARIABLE: secrets.token_hex(4)}
        self._login_lock = LoginLock(login)
        self._connection = Connection(self._write, self._on_notification, self.retire)
        self.codex = Codex(self._connection)
        self.tree = ProcessTree()
        self.listeners: list[Callable[[Notice], None]] = []
        # The warnings and token counts that arrived while `listeners` was empty.
        self.early_notices: list[Notice] = []
        self._is_ready = False
        self._is_ending = False
        self._is_gone = False
        self._pipes_closed = False
        # Why the child ends. If the process died by itself, this is None until the clean-up.
        self._reason: DiscussionError | None = None
        self._stderr = b""
        self._scans_due = 0  # At how many more ticks to scan for new descendants.
        self._temporary_listeners: list[Callable[[Notice], None]] = []
        self._executor: Executor | None = None
        self._needs_executor = False

    async def run(self) -> None:
        """Start the process, watch it, and clean up. Never cancel this task: call `retire`."""
        try:
            await self._login_lock.take_if_needed(lambda: not self._is_ending)
            if not self._is_ending:
                executable = await self._spawn()
                await self._watch(executable)
                await self._clean_up()
        except Exception as error:
            self._end(reportable(error))
        finally:
            self._login_lock.release()
            await self.stop_executor()
            self._is_gone = True
            self.announce()

    async def ready(self) -> None:
        """Wait until Codex can take requests. Raise DiscussionError if it fails to start."""
        await until([self], lambda: self._is_ready or self._is_gone)
        if self._reason and not self._is_ready:
            if self._reason.details.get("kind") in ("exited", "killed"):
                raise failed_start(self._reason)
            raise self._reason

    async def gone(self) -> None:
        """Wait until the child has ended, and its processes are gone."""
        await until([self], lambda: self._is_gone)

    def is_usable(self) -> bool:
        """Return whether the child is not ending. If a process that it needs is dead, end it."""
        if not self._is_ending and self.tree.condition() == "dead":
            self._end(None)
        if self._needs_executor and self._executor and self._executor.tree.condition() == "dead":
            self.retire(death(None, "Codex's executor"))
        return not self._is_ending

    @property
    def trees(self) -> list[ProcessTree]:
        """The process trees of the child and of its executor, if it has one."""
        return [self.tree, self._executor.tree] if self._executor else [self.tree]

    def start_executor(self) -> Executor:
        """Return the process that runs this child's commands, and start it on the first call.

        The executor ends with the child.
        """
        if self._is_ending:
            raise self._reason or death(None)
        if not self._executor:
            self._executor = Executor(
                self._launch.words(), self._environment, self._on_executor_lost
            )
        return self._executor

    def rely_on_executor(self) -> None:
        """Make the loss of the executor end the child, even if that loss has already happened."""
        self._needs_executor = True
        self._on_executor_lost()

    async def stop_executor(self) -> None:
        if self._executor:
            await self._executor.stop()

    @contextmanager
    def temporary_listener(self, listener: Callable[[Notice], None]) -> Iterator[None]:
        """Call `listener` with every notice during the block.

        Unlike a callback in `listeners`, this one does not stop notices from being kept in
        `early_notices`.
        """
        self._temporary_listeners.append(listener)
        try:
            yield
        finally:
            self._temporary_listeners.remove(listener)

    def is_current(self) -> bool:
        """Return whether a newly started Codex would have the same program, settings and login."""
        if not self._is_ready:
            return True
        with suppress(DiscussionError):
            # We cannot see whether a login in the keyring has changed.
            if self._login.is_in_keyring or self.codex.has_expired_login:
                return False
            if self._login.is_due() != self._login_was_due:
                return False
            if self._launch.executable() != self.codex.executable:
                return False
            return self._stamp.is_unchanged()
        return False

    def retire(self, reason: DiscussionError | None = None, *, scanned: bool = False) -> None:
        """Begin to end the child, without waiting. Pending requests will fail with `reason`.

        Pass `scanned` if `scan` has just been called for the child's trees.
        """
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
        """Start the process, and return the path of its executable."""
        executable = self._launch.executable()
        login = self._login
        self._stamp = Stamp.of([Path(executable), login.file, *settings_files(login.home)])
        try:
            await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                executable,
                *server_arguments(self._launch),
                env=self._environment,
                cwd="/",  # In a project, Codex and its launcher would load that project's config.
                pass_fds=self._login_lock.descriptors,
                # In a group of its own, Codex does not get the terminal's Ctrl-C. We get it alone,
                # and can store the turn's end.
                process_group=0,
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
        # Ignore Codex once it has lost its executor. Codex would tell only the model of that loss,
        # and go on with the turn as if nothing had failed.
        if self._has_lost_executor():
            return
        notice = parse_notice(method, params)
        if not notice:
            return
        if isinstance(notice.event, events.ItemSeen) and notice.event.item.kind == "command":
            scan(*self.trees)
            self._scans_due = 2  # The command may start further processes a moment later.
        for listener in (*self.listeners, *self._temporary_listeners):
            listener(notice)
        if not self.listeners and isinstance(notice.event, events.Warned | TokenUsage):
            self.early_notices.append(notice)

    def _has_lost_executor(self) -> bool:
        """Return whether the loss of the executor is ending the child, or is about to."""
        if not self._executor:
            return False
        if self._is_ending:
            return self._reason is not None and self._reason is self._executor.loss
        return self._needs_executor and self._executor.is_disconnected

    def _on_executor_lost(self) -> None:
        if self._needs_executor and self._executor and self._executor.loss:
            self.retire(self._executor.loss)

    async def _watch(self, executable: str) -> None:
        """Run both health checks until the child begins to end."""
        async with asyncio.TaskGroup() as group:
            watchers = [
                group.create_task(self._watch_processes()),
                group.create_task(self._watch_answers(executable)),
            ]
            await until([self], lambda: self._is_ending)
            for watcher in watchers:
                watcher.cancel()

    async def _watch_processes(self) -> None:
        """Check the processes at every tick, and end the child if one is dead or stays stopped."""
        frozen_ticks = 0
        while frozen_ticks < timing.FROZEN_TICKS:
            await asyncio.sleep(timing.TICK)
            condition = self.tree.condition()
            if condition == "dead":
                self._end(None)
            if condition == "frozen":
                frozen_ticks += 1
            else:
                frozen_ticks = 0
            if self._scans_due:
                self._scans_due -= 1
                scan(*self.trees)
        self.retire(lost("frozen", "Codex was frozen (stopped by a signal)."))

    async def _initialize(self, executable: str) -> None:
        """Perform the handshake, prepare the login, and mark the child as ready."""
        await self.codex.initialize(executable)
        self.codex.programs = self.tree.find_codex(launch.SUBCOMMAND)
        self.codex.launchers_path = self.tree.added_to_path()
        self._stamp |= Stamp.of(self.codex.programs)
        has_lock = bool(self._login_lock.descriptors)
        await self._login.prepare(self.codex, has_lock)
        if has_lock:  # The child's own refresh of the login must not count as a change.
            self._stamp |= Stamp.of([self._login.file])
        self._login_was_due = self._login.is_due()
        # With an expired login, Codex goes on trying to refresh it, so the child keeps the lock.
        if not self.codex.has_expired_login:
            self._login_lock.release()
        self._is_ready = True
        self.announce()

    async def _watch_answers(self, executable: str) -> None:
        """Initialize Codex, and then ping it at intervals. An unanswered ping ends the child.

        A lack of events would prove nothing, since the model may think in silence for an hour.
        """
        try:
            await self._initialize(executable)
        except Exception as error:
            self.retire(reportable(error))
            return
        while True:
            await asyncio.sleep(timing.PROBE_TICKS * timing.TICK)
            await self.codex.ping()

    # Ending

    def _end(self, reason: DiscussionError | None) -> None:
        """Mark the child as ending, so that `run` cleans up. Only the first reason is kept.

        A `reason` of None means that the process has died by itself.
        """
        if not self._is_ending:
            self._is_ending = True
            self._reason = reason
            self.announce()

    async def _let_exit(self) -> None:
        """Close Codex's stdin, and give Codex time to save its state, such as a login, and exit."""
        self._stdin.close()
        if self._reason:  # Without a reason, Codex has died by itself.
            for _ in range(timing.EXIT_TICKS):
                if await until([self], lambda: self.tree.condition() != "running", timing.TICK):
                    break
        await until([self], lambda: self._pipes_closed, PIPE_CLOSE_SECONDS)

    async def _clean_up(self) -> None:
        """End all the child's processes, fail its pending requests, and tell its listeners."""
        await self._let_exit()
        # Read the exit status before the kill. Afterwards it could be that of our own SIGKILL.
        reason = self._reason or death(self._transport.get_returncode())
        await self.stop_executor()
        await self.tree.end()
        await until([self], lambda: self._pipes_closed, PIPE_CLOSE_SECONDS)
        self._transport.close()
        # A reason without a kind means that we rejected this Codex as it started.
        is_loss = "kind" in reason.details
        self._reason = with_stderr(reason, self._stderr) if is_loss else reason
        log.info("Child %d ended: %s", self._transport.get_pid(), self._reason)
        self._connection.close(self._reason)
        listeners = self.listeners
        self.listeners = []
        for listener in (*listeners, *self._temporary_listeners):
            listener(Notice(events.Disconnected(self._reason)))
