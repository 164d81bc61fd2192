"""One `codex app-server` process, from its start until the last of its tree is gone."""

import asyncio
import logging
from collections.abc import Callable
from typing import cast

from codex_discussion_mcp.codex import launch
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.events import Disconnected, ItemSeen, Notice, parse_notice
from codex_discussion_mcp.codex.rpc import Connection
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.supervisor import obituary
from codex_discussion_mcp.supervisor.tree import ProcessTree, survey
from codex_discussion_mcp.tasks import Tasks
from codex_discussion_mcp.wire import Json

TICK_SECONDS = 0.5  # A death that closes no pipe must still show within a second.
FROZEN_TICKS = 10  # Ticks, not seconds: when the system sleeps, so does the count.
PROBE_SECONDS = 5  # With the request timeout, silence shows within 45 s.
LAST_WORDS_SECONDS = 0.1  # For the exit status and the end of stderr to arrive.
REAP_SECONDS = 2  # SIGKILL is slow only for a process that is stuck in the kernel.
STDIN, STDOUT, STDERR = range(3)

log = logging.getLogger(__name__)


class Child(asyncio.SubprocessProtocol):
    """`listener` gets every notice. The last is `Disconnected`, after the tree has gone."""

    _transport: asyncio.SubprocessTransport
    _stdin: asyncio.WriteTransport

    def __init__(self) -> None:
        self._connection = Connection(self._write, self._on_notification, self._condemn)
        self.codex = Codex(self._connection)
        self.tree = ProcessTree()
        self.listener: Callable[[Notice], None] = lambda notice: None
        self.gone = asyncio.Event()
        self._pipes_closed = asyncio.get_running_loop().create_future()
        self._watchers = Tasks()
        self._undertaker = Tasks()
        self._ending = False
        self._stderr = b""
        self._surveys_due = 0

    async def spawn(self, how: launch.Launch) -> None:
        executable = how.executable()
        try:
            await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                executable,
                *how.arguments,
                env=launch.environment(),
                process_group=0,  # Ctrl-C must reach us alone, so that we can store the turn's end.
            )
        except OSError as error:
            raise DiscussionError(
                "CODEX_NOT_FOUND",
                f"Cannot run {executable!r}: {error.strerror}. Reinstall Codex, or name another "
                "with --codex-command.",
            ) from error
        await self.codex.initialize(executable)
        self.tree.find_codex()
        self._watchers.spawn(self._watch_answers())

    def is_usable(self) -> bool:
        if not self._ending and self.tree.condition() == "dead":
            self._end(None, LAST_WORDS_SECONDS)
        return not self._ending

    def retire(self, grace: float) -> None:
        """Codex stores what it has and exits when its stdin closes. Survey the tree first."""
        if not hasattr(self, "_transport"):
            self.gone.set()
        elif self._ending:
            self._undertaker.spawn(self._kill_after(grace))  # This deadline may be the nearer.
        else:
            self._stdin.close()
            self._end(obituary.lost("retired", "Codex was shut down."), grace)

    # asyncio's callbacks

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(STDIN))
        self.tree.plant(self._transport.get_pid())
        self._watchers.spawn(self._watch_processes())

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == STDOUT:
            self._connection.feed(data)
        else:
            log.debug("Codex's stderr: %r", data[:1000])
            self._stderr = (self._stderr + data)[-obituary.STDERR_BYTES :]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd != STDERR:
            self._end(None, LAST_WORDS_SECONDS)

    def process_exited(self) -> None:
        self._end(None, LAST_WORDS_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._pipes_closed.set_result(None)

    # Watching

    def _write(self, data: bytes) -> None:
        if not self._ending:
            self._stdin.write(data)

    def _on_notification(self, method: str, params: Json) -> None:
        if notice := parse_notice(method, params):
            if isinstance(notice.event, ItemSeen) and notice.event.item.kind == "command":
                survey(self.tree)
                self._surveys_due = 2  # Its own children come a moment later.
            self.listener(notice)

    async def _watch_processes(self) -> None:
        frozen_ticks = 0
        while frozen_ticks < FROZEN_TICKS:
            await asyncio.sleep(TICK_SECONDS)
            condition = self.tree.condition()
            if condition == "dead":
                self._end(None, LAST_WORDS_SECONDS)
                return
            frozen_ticks = frozen_ticks + 1 if condition == "frozen" else 0
            if self._surveys_due:
                self._surveys_due -= 1
                survey(self.tree)
        self._condemn(obituary.lost("frozen", "Codex was frozen (stopped by a signal)."))

    async def _watch_answers(self) -> None:
        """Asks Codex, not the model: a model may think in silence for an hour."""
        while not self._ending:
            await asyncio.sleep(PROBE_SECONDS)
            await self.codex.ping()

    # Ending

    def _condemn(self, reason: DiscussionError) -> None:
        if not self._ending:
            survey(self.tree)
            self._end(reason, grace=0)

    def _end(self, reason: DiscussionError | None, grace: float) -> None:
        """No reason means that it died by itself. The first reason stands."""
        if not self._ending:
            self._ending = True
            self._watchers.cancel()
            self._undertaker.spawn(self._bury(reason, grace))

    async def _kill_after(self, grace: float) -> None:
        await asyncio.wait([self._pipes_closed], timeout=grace)
        self.tree.kill()

    async def _bury(self, reason: DiscussionError | None, grace: float) -> None:
        await self._kill_after(grace)
        # Read before the next await, or it would be the status of our own kill.
        reason = reason or obituary.death(self._transport.get_returncode())
        await self._reap()
        reason = obituary.with_last_words(reason, self._stderr)
        log.info("Child %d ended: %s", self._transport.get_pid(), reason)
        self._connection.close(reason)
        self.gone.set()
        self.listener(Notice(Disconnected(reason)))

    async def _reap(self) -> None:
        for _ in range(REAP_SECONDS * 200):
            if self._transport.get_returncode() is not None and self.tree.is_gone():
                break
            await asyncio.sleep(1 / 200)
        self._transport.close()
