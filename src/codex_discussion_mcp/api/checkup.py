"""Takes the steps of a first turn, short of the turn, and reports each."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from codex_discussion_mcp.api.results import Check, Checkup
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.launch import Launch
from codex_discussion_mcp.codex.requests import Prompt
from codex_discussion_mcp.discussion.opening import open_session
from codex_discussion_mcp.discussion.orders import Order, Source
from codex_discussion_mcp.discussion.runner import Surroundings
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.turn.selection import Catalog, Choice


class Doctor:
    def __init__(self, around: Surroundings, launch: Launch, project: Path) -> None:
        self._around = around
        self._launch = launch
        self._project = project
        self._checks: dict[str, Check] = {}

    async def examine(self) -> Checkup:
        query = self._around.pool.query
        await self._check("codex", self._codex)
        await self._check("version", lambda: query(self._version), "codex")
        await self._check("config", lambda: query(self._config), "version")
        await self._check("login", lambda: query(self._login), "config")
        await self._check("catalog", lambda: query(self._catalog), "config")
        await self._check("sandbox", lambda: query(self._sandbox), "config")
        await self._check("isolation", self._isolation, "login", "catalog", "sandbox")
        checks = list(self._checks.values())
        return Checkup(ok=all(check.ok for check in checks), checks=checks)

    async def _check(self, name: str, step: Callable[[], Awaitable[str]], *needs: str) -> None:
        if unmet := " and ".join(need for need in needs if not self._checks[need].ok):
            check = Check(name=name, ok=False, status="skipped", detail=f"Needs {unmet}.")
        else:
            try:
                check = Check(name=name, ok=True, status="ok", detail=await step())
            except DiscussionError as error:
                detail, code = error.message, error.code
                check = Check(name=name, ok=False, status="failed", detail=detail, code=code)
        self._checks[name] = check

    async def _codex(self) -> str:
        return self._launch.executable()

    async def _version(self, codex: Codex) -> str:
        return codex.version.text

    async def _config(self, codex: Codex) -> str:
        provider = (await codex.config(self._project)).model_provider or "openai"
        return f"{codex.home}, provider {provider}"

    async def _login(self, codex: Codex) -> str:
        await codex.require_login()
        return "Present, or not needed. Only a turn can show that the provider accepts it."

    async def _catalog(self, codex: Codex) -> str:
        catalog = Catalog(await codex.models(), await codex.config(self._project))
        return f"{len(catalog.models())} models, default {catalog.select(Choice()).model}"

    async def _sandbox(self, codex: Codex) -> str:
        await codex.require_sandbox(self._project)
        return "Runs a command."

    async def _isolation(self) -> str:
        source, order = Source(cwd=self._project), Order(Prompt(""))
        async with self._around.pool.lease() as child:  # A thread with no turn is not stored.
            await open_session(child, self._around.inspector, source, order)
        return "Codex takes the read-only profile."
