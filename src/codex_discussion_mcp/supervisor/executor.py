"""One `codex exec-server` process: the executor, which runs the commands of one child."""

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
READ_BYTES = 2**18  # Beyond twice as much unread output, the executor has to wait for us.
REAP_SECONDS = 0.1
_PROBE = {"id": "probe", "method": "environment/status", "params": {}}


class Executor(Observable):
    """The process and its pipes. It starts at once, and its loss ends its whole tree."""

    def __init__(
        self, codex_words: Sequence[str], env: Mapping[str, str], on_loss: Callable[[], None]
    ) -> None:
        super().__init__()
        self.tree = ProcessTree()
        self.loss: DiscussionError | None = None
        self._env = env
        self._on_loss = on_loss
        self._words = [*codex_words, *ARGUMENTS]
        self._process: asyncio.subprocess.Process | None = None
        self._unsent: list[Json] = []
        self._lines = wire.LineSplitter(MAX_LINE_BYTES)
        self._stderr = b""
        self._is_stderr_closed = False
        self._has_answered = False
        self._silent_ticks = 0
        self._life = asyncio.create_task(self._run())

    async def stop(self) -> None:
        """Returns once the executor and its commands are gone."""
        self.lose("retired", "Codex was shut down.")
        await asyncio.wait([self._life])

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            # Not create_subprocess_exec, which gives no way to close a pipe with unread output.
            transport, streams = await loop.subprocess_exec(
                lambda: asyncio.subprocess.SubprocessStreamProtocol(READ_BYTES, loop),
                *self._words,
                env=self._env,
                cwd="/",
                process_group=0,
            )
        except OSError as error:
            return self.lose("exited", f"{NAME} did not start: {error.strerror}.")
        process = self._process = asyncio.subprocess.Process(transport, streams, loop)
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
        """All messages that have arrived, which may be none. Raises EOFError after the last."""
        await until([self], lambda: self._process or self.loss)
        stdout = self._process and self._process.stdout
        data = await stdout.read(4 * READ_BYTES) if stdout and not self.loss else b""
        if not data:
            await until([self], lambda: self.loss, 2 * timing.TICK)  # For its exit status.
            raise EOFError
        self._silent_ticks = 0
        messages = []
        for line in self._lines.feed(data):
            if isinstance(line, wire.Oversized):
                raise ValueError("a line of over 64 MiB")
            if line.startswith(b"{"):  # A launcher may print a banner.
                messages.append(json.loads(line))
        if messages and not self._has_answered:
            self._has_answered = True
            self.tree.find_codex(SUBCOMMAND)
        return messages

    def lose(self, kind: str, cause: str) -> None:
        """Gives the executor up. The first cause that is given stands."""
        if not self.loss:
            self.loss = lost(kind, cause + quoted_stderr(self._stderr))
            self._on_loss()
            self.announce()

    async def _keep_stderr(self, process: asyncio.subprocess.Process) -> None:
        assert process.stderr
        while data := await process.stderr.read(STDERR_BYTES):
            self._stderr = (self._stderr + data)[-STDERR_BYTES:]
        self._is_stderr_closed = True
        self.announce()

    async def _watch(self, process: asyncio.subprocess.Process) -> None:
        frozen_ticks = 0
        while not self.loss:
            await until([self], lambda: self.loss or process.returncode is not None, timing.TICK)
            condition = self.tree.condition()
            frozen_ticks = frozen_ticks + 1 if condition == "frozen" else 0
            self._silent_ticks += self._has_answered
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
