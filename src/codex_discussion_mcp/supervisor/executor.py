"""Runs and watches an executor: the `codex exec-server` process that runs the model's commands.

Each `codex app-server` process that may run commands has its own executor. `gate/relay.py` passes
the messages between the two.
"""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from codex_discussion_mcp.codex.rpc import MAX_LINE_BYTES
from codex_discussion_mcp.supervisor.losses import STDERR_BYTES, death, lost, quoted_stderr
from codex_discussion_mcp.supervisor.tree import ProcessTree
from codex_discussion_mcp.util import timing, wire
from codex_discussion_mcp.util.conditions import Observable, in_background, until
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.wire import Json

SUBCOMMAND = "exec-server"
ARGUMENTS = (SUBCOMMAND, "--listen", "stdio", "--concurrent-requests", "16")
NAME = "Codex's executor"
# The limit of asyncio's stream reader. With twice as much unread output, the executor has to wait.
READ_BYTES = 2**18
REAP_SECONDS = 0.1  # How long to wait for a dead process's exit status, or the end of its stderr.
# A cheap request that checks whether a silent executor still answers.
_PROBE = {"id": "probe", "method": "environment/status", "params": {}}


class Executor(Observable):
    """One executor process and its pipes. Creating the object starts the process.

    When the executor dies, hangs or is given up, `loss` is set and `on_loss` is called. The process
    is then killed, with all its descendants.
    """

    def __init__(
        self, codex_words: Sequence[str], env: Mapping[str, str], on_loss: Callable[[], None]
    ) -> None:
        super().__init__()
        self.tree = ProcessTree()
        self.loss: DiscussionError | None = None
        # Whether the connection to Codex has closed. `loss` follows once the cause is known.
        self.is_disconnected = False
        self._env = env
        self._on_loss = on_loss
        self._words = [*codex_words, *ARGUMENTS]
        self._process: asyncio.subprocess.Process | None = None
        self._unsent: list[Json] = []  # Messages that wait for the process to start.
        self._lines = wire.LineSplitter(MAX_LINE_BYTES)
        self._stderr = b""
        self._is_stderr_closed = False
        self._has_answered = False
        self._silent_ticks = 0
        self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        """End the executor, and wait until it and its commands are gone."""
        self.lose("retired", "Codex was shut down.")
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        """Start the process, watch it until it is lost, and then kill what is left."""
        loop = asyncio.get_running_loop()
        try:
            # `asyncio.create_subprocess_exec` hides the transport, without which a pipe that has
            # unread output cannot be closed.
            transport, streams = await loop.subprocess_exec(
                lambda: asyncio.subprocess.SubprocessStreamProtocol(READ_BYTES, loop),
                *self._words,
                env=self._env,
                cwd="/",
                process_group=0,
            )
        except OSError as error:
            self.lose("exited", f"{NAME} did not start: {error.strerror}.")
            return
        process = asyncio.subprocess.Process(transport, streams, loop)
        self._process = process
        self.tree.track(process.pid)
        self.announce()
        for message in self._unsent:
            self.send(message)
        try:
            async with in_background(self._keep_stderr(process)):
                await self._watch(process)
        finally:
            await self.tree.end()
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), REAP_SECONDS)
            transport.close()

    def send(self, message: Json) -> None:
        if not self._process:
            self._unsent.append(message)
        elif self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(wire.encode(message) + b"\n")

    async def receive(self) -> list[Json]:
        """Wait for output, and return the complete messages in it, of which there may be none.

        Raise EOFError at the end of the output, and ValueError for a line that is too long or is
        broken JSON.
        """
        await until([self], lambda: self._process or self.loss)
        data = b""
        if self._process and self._process.stdout and not self.loss:
            data = await self._process.stdout.read(4 * READ_BYTES)
        if not data:
            # Give `_watch` time to record the exit status as the cause of the loss.
            await until([self], lambda: self.loss, 2 * timing.TICK)
            raise EOFError
        self._silent_ticks = 0
        messages = []
        for line in self._lines.feed(data):
            if isinstance(line, wire.Oversized):
                raise ValueError("a line of over 64 MiB")
            if line.startswith(b"{"):  # A script that launches Codex may print a banner.
                messages.append(json.loads(line))
        if messages and not self._has_answered:
            self._has_answered = True
            self.tree.find_codex(SUBCOMMAND)
        return messages

    def lose(self, kind: str, cause: str) -> None:
        """Give the executor up, which ends it. Only the first call's cause is kept."""
        if not self.loss:
            self.loss = lost(kind, cause + quoted_stderr(self._stderr))
            self._on_loss()
            self.announce()

    async def _keep_stderr(self, process: asyncio.subprocess.Process) -> None:
        """Read stderr until it closes, and keep its last bytes for an error message."""
        assert process.stderr
        while data := await process.stderr.read(STDERR_BYTES):
            self._stderr = (self._stderr + data)[-STDERR_BYTES:]
        self._is_stderr_closed = True
        self.announce()

    async def _watch(self, process: asyncio.subprocess.Process) -> None:
        """Check the process at every tick, and give it up if it is dead, stopped or silent."""
        frozen_ticks = 0
        while not self.loss:
            await until([self], lambda: self.loss or process.returncode is not None, timing.TICK)
            condition = self.tree.condition()
            if condition == "frozen":
                frozen_ticks += 1
            else:
                frozen_ticks = 0
            if self._has_answered:
                self._silent_ticks += 1
            if condition == "dead" or process.returncode is not None:
                with suppress(TimeoutError):  # psutil sees a death before asyncio has its status.
                    await asyncio.wait_for(process.wait(), timing.TICK)
                await until([self], lambda: self._is_stderr_closed, REAP_SECONDS)
                ending = death(process.returncode, NAME)
                self.lose(str(ending.details["kind"]), ending.message)
            elif frozen_ticks >= timing.FROZEN_TICKS:
                self.lose("frozen", f"{NAME} was frozen (stopped by a signal).")
            elif self._silent_ticks == timing.PROBE_TICKS:
                self.send(_PROBE)
            elif self._silent_ticks > timing.PROBE_TICKS + timing.REQUEST_TICKS:
                self.lose("unresponsive", f"{NAME} was unresponsive.")
