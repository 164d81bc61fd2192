"""Sets up a child (a `codex app-server` process) to run commands, and checks that they start.

Commands go through the gate: a relay between the child and the process that executes them, which
masks secrets in their output. See the `gate` package.
"""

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
from codex_discussion_mcp.gate.sandbox import sandbox_of
from codex_discussion_mcp.supervisor.child import Child
from codex_discussion_mcp.supervisor.program import run_program
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.conditions import in_background
from codex_discussion_mcp.util.errors import DiscussionError


@dataclass(frozen=True)
class Commands:
    """A child's open gate, through which its threads run their commands."""

    child: Child
    relay: ExecutorRelay
    passed: PassedChecks

    async def fault_of(self, thread: Thread, isolation: Isolation) -> str | None:
        """Return why a thread's commands no longer start, or None if they do.

        A trial command runs only if the thread's last command failed.
        """
        if not self.relay.rules.last_command_failed(thread.id):
            return None
        try:
            await check.try_a_command(self.child, thread.cwd, isolation)
        except DiscussionError as error:
            self.passed.clear()
            return error.message
        return None


class CommandChecker:
    """Checks that commands can run in the sandbox, and caches the checks that passed."""

    def __init__(self, launch: Launch) -> None:
        self.passed = PassedChecks()
        self._launch = launch
        self._sandbox_starts = False
        # With this lock, discussions that start together share one trial command.
        self._checking = asyncio.Lock()

    async def open_gate(self, child: Child, project: Path, isolation: Isolation) -> Commands:
        """Open the child's gate. Raise SANDBOX_UNAVAILABLE if a command cannot run through it."""
        require_own_sandbox(isolation.managed)
        setup = digest_of_setup(child.codex, isolation)
        assert isolation.permissions
        sandbox = sandbox_of(isolation.permissions.filesystem, project)
        try:
            relay = await ExecutorRelay.open(child, sandbox)
            async with self._checking:
                if not self.passed.has(setup):
                    async with in_background(relay.raise_when_lost()):
                        await check.try_a_command(child, project, isolation)
                    self.passed.add(setup)
        except DiscussionError as error:
            if error.code == "ISOLATION_FAILED" or not child.is_usable():
                raise
            await child.stop_executor()
            # The usual cause is a sandbox that cannot start. Prefer that error, which has advice.
            await self.require_sandbox()
            if isinstance(error, CommandsFailError):
                raise
            raise CommandsFailError(error.message) from None
        self._sandbox_starts = True
        child.rely_on_executor()
        return Commands(child, relay, self.passed)

    async def require_sandbox(self) -> None:
        """Raise SANDBOX_UNAVAILABLE unless Codex's sandbox starts on this machine.

        The server's own commands do not use the gate, so this check is enough for them.
        """
        if self._sandbox_starts:
            return
        permissions = Permissions({":root": "read"}, {"PATH": ""})
        with permissions.as_arguments({}) as arguments:
            result = await run_program(
                [*self._launch.words(), *arguments, "/bin/sh", "-c", ":"],
                cwd=Path("/"),
                env=environment(),
                seconds=timing.TRIAL_COMMAND,
            )
        if result.status != 0:
            raise sandbox_unavailable(without_noise(result.errors.decode(errors="replace")))
        self._sandbox_starts = True
