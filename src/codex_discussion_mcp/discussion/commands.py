"""Gets a child ready to run a thread's commands, or says why it cannot."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.codex.isolation import Isolation, Permissions, require_own_sandbox
from codex_discussion_mcp.codex.launch import Launch, environment
from codex_discussion_mcp.codex.refusals import sandbox_unavailable, without_noise
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.gate import check
from codex_discussion_mcp.gate.check import CommandsFailError, PassedChecks, digest_of_setup
from codex_discussion_mcp.gate.relay import ExecutorRelay
from codex_discussion_mcp.supervisor.child import Child
from codex_discussion_mcp.supervisor.program import run_program
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.conditions import in_background
from codex_discussion_mcp.util.errors import DiscussionError


@dataclass(frozen=True)
class Commands:
    """The means by which one child's threads run commands."""

    child: Child
    relay: ExecutorRelay
    passed: PassedChecks

    async def fault_of(self, thread: Thread, isolation: Isolation) -> str | None:
        """Why a thread's commands no longer run. It is checked only if the last one failed."""
        if not self.relay.rules.last_command_failed(thread.id):
            return None
        try:
            await check.try_a_command(self.child, thread.cwd, isolation)
        except DiscussionError as error:
            self.passed.clear()
            return error.message
        return None


class CommandChecker:
    def __init__(self, launch: Launch) -> None:
        self.passed = PassedChecks()
        self._launch = launch
        self._sandbox_starts = False
        self._checking = asyncio.Lock()  # One check serves a whole panel.

    async def open_gate(self, child: Child, project: Path, isolation: Isolation) -> Commands:
        """Opens the child's gate. Raises SANDBOX_UNAVAILABLE unless commands run through it."""
        require_own_sandbox(isolation.managed)
        setup = digest_of_setup(child.codex, isolation)
        try:
            relay = await ExecutorRelay.open(child)
            async with self._checking:
                if not self.passed.has(setup):
                    async with in_background(relay.raise_when_lost()):
                        await check.try_a_command(child, project, isolation)
                    self.passed.add(setup)
        except DiscussionError as error:
            if error.code == "ISOLATION_FAILED" or not child.is_usable():
                raise
            await child.stop_executor()
            await self.require_sandbox()  # That is the usual cause, and its message has the cure.
            if isinstance(error, CommandsFailError):
                raise
            raise CommandsFailError(error.message) from None
        self._sandbox_starts = True
        child.rely_on_executor()
        return Commands(child, relay, self.passed)

    async def require_sandbox(self) -> None:
        """Raises unless Codex's sandbox starts on this machine. Replays need no more than that."""
        if self._sandbox_starts:
            return
        permissions = Permissions({":root": "read"}, {"PATH": ""})
        with permissions.as_arguments({}) as arguments:
            done = await run_program(
                [*self._launch.words(), *arguments, "/bin/sh", "-c", ":"],
                cwd=Path("/"),
                env=environment(),
                seconds=timing.TRIAL_COMMAND,
            )
        if done.status != 0:
            raise sandbox_unavailable(without_noise(done.errors.decode(errors="replace")))
        self._sandbox_starts = True
