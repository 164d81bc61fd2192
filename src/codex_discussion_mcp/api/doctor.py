"""The checks of the `doctor` command.

The checks take each step that precedes a first turn, but send nothing to the model.
"""

import json
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp.api.results import Checkup, DoctorCheck
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.config import Managed
from codex_discussion_mcp.codex.events import Warned
from codex_discussion_mcp.codex.isolation import require_own_sandbox
from codex_discussion_mcp.codex.launch import api_key
from codex_discussion_mcp.codex.provider import codex_variables
from codex_discussion_mcp.codex.values import Prompt
from codex_discussion_mcp.discussion.citations import relative
from codex_discussion_mcp.discussion.handler import TurnHandler
from codex_discussion_mcp.discussion.loading import ThreadLoader
from codex_discussion_mcp.discussion.request import Services, ThreadRequest, TurnRequest
from codex_discussion_mcp.discussion.turn.selection import Choice
from codex_discussion_mcp.discussion.turn.state import NEARLY_SPENT_PERCENT, describe_limit
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.sandbox.copies import open_reader
from codex_discussion_mcp.sandbox.opening import SandboxOpener
from codex_discussion_mcp.sandbox.selftest import try_sandbox, try_tools
from codex_discussion_mcp.supervisor.bounds import describe_bounds
from codex_discussion_mcp.supervisor.tempfolders import own_folder
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.wire import one_line

_NO_COMMANDS = "Not checked, because Codex runs no commands here. The sandbox line says why."


class Caution(str):
    """The detail text of a check that passes with a warning."""


class Doctor:
    """Runs the checks for one project.

    Each check is a method that returns its detail text. It returns a `Caution` to warn, and raises
    DiscussionError to fail.
    """

    def __init__(self, services: Services, project: Path) -> None:
        self._services = services
        self._project = project
        self._checks: dict[str, DoctorCheck] = {}

    async def examine(self) -> Checkup:
        """Run all checks in order, and return their results."""
        query = self._services.pool.query
        await self._check("codex", self._codex)
        await self._check("version", lambda: query(self._version), "codex")
        await self._check("config", lambda: query(self._config), "version")
        await self._check("login", lambda: query(self._login), "config")
        await self._check("catalog", lambda: query(self._catalog), "config")
        await self._check("policy", lambda: query(self._policy), "config")
        await self._check("sandbox", self._sandbox, "config", "policy")
        await self._check("isolation", self._isolation, "login", "catalog", "sandbox", "policy")
        await self._check("commands", lambda: query(self._commands), "sandbox", "policy")
        await self._check("tools", lambda: query(self._tools), "commands")
        await self._check("replays", lambda: query(self._replays), "sandbox", "policy")
        await self._check("limits", lambda: query(self._limits), "login")
        checks = list(self._checks.values())
        return Checkup(ok=all(check.ok for check in checks), checks=checks)

    async def _check(self, name: str, step: Callable[[], Awaitable[str]], *needs: str) -> None:
        """Run one check and record its result. Skip it unless all checks in `needs` passed."""
        check = DoctorCheck(name=name, ok=False, status="skipped", detail="")
        unmet = " and ".join(need for need in needs if not self._checks[need].ok)
        if unmet:
            check = replace(check, detail=f"Not checked, because {unmet} did not pass.")
        else:
            try:
                detail = await step()
                check = replace(check, ok=True, status="ok", detail=str(detail))
                if isinstance(detail, Caution):
                    check = replace(check, status="warning")
            except DiscussionError as error:
                check = replace(check, status="failed", detail=error.message, code=error.code)
        self._checks[name] = check

    async def _codex(self) -> str:
        return self._services.checker.launch.executable()

    async def _version(self, codex: Codex) -> str:
        return codex.version.text

    async def _config(self, codex: Codex) -> str:
        config = await codex.config()
        await codex.project_config(self._project, config)
        return f"{codex.home}, provider {config.provider}"

    async def _login(self, codex: Codex) -> str:
        account = await codex.require_login()
        if not account:
            config = await codex.config()
            providers = config.model_providers or {}
            variable = providers.get(config.provider, {}).get("env_key")
            if variable and variable not in codex_variables(codex.home):
                # Do not print `variable`, since some people put the key itself in `env_key`.
                return Caution(
                    "The provider's API key is missing. Set the environment variable that env_key "
                    "names in Codex's config.toml."
                )
            return "Not needed by this provider."
        if account.type == "chatgpt":
            return f"ChatGPT: {account.email}, plan {account.plan_type}"
        source = "CODEX_API_KEY" if api_key() else account.type
        return f"{source}. Not tried with the provider. Run `ask` to try it."

    async def _catalog(self, codex: Codex) -> str:
        catalog = await self._services.checker.catalog(codex, self._project)
        config = catalog.config
        default = catalog.select(Choice())
        reviews = f", review model {config.review_model}" if config.review_model else ""
        effort = default.effort or "set by the provider"
        return f"{len(catalog.models())} models, default {default.model}, effort {effort}{reviews}"

    async def _limits(self, codex: Codex) -> str:
        account = await codex.require_login()
        if not account or account.type != "chatgpt":
            return "Rate limits are known only with a ChatGPT login."
        try:
            limits = await codex.rate_limits()
        except DiscussionError as error:
            return Caution(f"The rate limits could not be read. {error}")
        lines = []
        nearly_spent = False
        for limit in limits:
            for window in (limit.primary, limit.secondary):
                if not window:
                    continue
                lines.append(describe_limit(limit.name, window))
                if window.used_percent >= NEARLY_SPENT_PERCENT:
                    nearly_spent = True
        text = "\n".join(lines) or "None reported."
        return Caution(text) if nearly_spent else text

    async def _sandbox(self) -> str:
        """Check that Codex can run a command through the gate, the relay that masks its output."""
        checker = self._services.checker
        checker.commands.passed.clear()  # Forget earlier passes, so that the check really runs.
        async with self._services.pool.lease() as child:
            access = await checker.access_now(child.codex, self._project)
            if access.policy.line_switching_off("commands"):
                return "Not needed, since the policy switches commands off."
            try:
                await checker.open_gate(child, await child.codex.config(), access)
            except DiscussionError as error:
                if error.code != "SANDBOX_UNAVAILABLE":
                    raise
                advice = "Until this is fixed, Codex can read files, but cannot run commands."
                return Caution(f"{error}\n{advice}")
        return "Codex can run commands, and secrets in their output are masked."

    async def _policy(self, codex: Codex) -> str:
        """List the policy's settings and what they hide. Warn of a pattern that matches nothing."""
        access = await self._services.checker.access_now(codex, self._project)
        lines = []
        for line in access.policy.lines:
            text = f"{line.key} = {json.dumps(line.value, ensure_ascii=False)}, from {line.source}"
            if line.key == "deny_read" and line.value in access.unmatched:
                text += ": matches nothing"
            elif line.key.startswith("review.") and line.folder:  # From a project's policy file.
                text += ": applies only if it was committed before the reviewed change"
            lines.append(text)
        denied = access.hidden | access.private_settings
        hidden = [relative(str(path), self._project) for path in denied if path.exists()]
        lines.append(f"What Codex can read (--read-scope): {access.scope}")
        listed = one_line(", ".join(sorted(hidden)), 2000) or "no secret file was found"
        lines.append(f"Hidden from Codex: {listed}")
        lines.append(
            f"Environment variables that commands get: {' '.join(sorted(access.variables))}"
        )
        detail = "\n".join(lines)
        return Caution(detail) if access.unmatched else detail

    async def _commands(self, codex: Codex) -> str:
        """Try commands in Codex's sandbox, to check that it confines them."""
        checker = self._services.checker
        access = await checker.access_now(codex, self._project)
        if self._checks["sandbox"].status != "ok" or access.policy.line_switching_off("commands"):
            return Caution(_NO_COMMANDS)
        require_own_sandbox(Managed(await codex.requirements(), await codex.config()))
        return await try_sandbox(SandboxOpener(access, checker.launch, codex))

    async def _tools(self, codex: Codex) -> str:
        """Check that the user's toolchains, such as Python and Node, start in the sandbox."""
        checker = self._services.checker
        access = await checker.access_now(codex, self._project)
        if self._checks["commands"].status != "ok":
            return Caution(_NO_COMMANDS)
        started, failures = await try_tools(SandboxOpener(access, checker.launch, codex))
        if not failures:
            names = ", ".join(started) or "the system's own programs"
            return f"These start in the sandbox: {names}."
        lines = [
            f"{name} starts for you, but not for Codex: {error}" for name, error in failures.items()
        ]
        return Caution("\n".join([*lines, "Give the folder that it needs with --allow-read."]))

    async def _replays(self, codex: Codex) -> str:
        """Check that the server can run proofs and tests, and say which limits apply to them."""
        checker = self._services.checker
        access = await checker.access_now(codex, self._project)
        try:
            await checker.require_scratch(codex, access)
            async with own_folder() as folder:
                opener = SandboxOpener(access, checker.launch, codex)
                reader = await open_reader(access, folder)
                # No command is run, so an empty state stands in for the working tree.
                fallback = await opener.for_the_model(reader, State())
                sandbox = await opener.for_replays(fallback)
        except DiscussionError as error:
            return Caution(f"Reviews cannot run tests here (--prove, --run-tests). {error}")
        if sandbox.no_sockets:
            return Caution(
                "Reviews run tests in a copy of the project, where a test can open no socket: "
                f"{sandbox.no_sockets}"
            )
        text = (
            "Reviews run tests in a sandbox at the project's own path. A test can start a local "
            f"server, but has no network. {describe_bounds()}"
        )
        if sandbox.left_out:
            return Caution(f"{text}\n{sandbox.left_out}")
        return text

    async def _isolation(self) -> str:
        """Start a thread as a first turn would, to check that Codex accepts our sandbox profile.

        Codex does not store a thread that has no turn, so this leaves nothing behind.
        """
        thread_request = ThreadRequest(cwd=self._project)
        turn_request = TurnRequest(Prompt(""))
        async with self._services.pool.lease() as child, AsyncExitStack() as cleanup:
            loader = await ThreadLoader.check(
                child, self._services, thread_request, turn_request, TurnHandler()
            )
            await loader.load(loader.draft, cleanup)

        warnings = list(loader.draft.warnings)
        # No turn is listening, so Codex's own warnings have collected in `early_notices`.
        for notice in child.early_notices:
            if isinstance(notice.event, Warned):
                warnings.append(notice.event.text)
        if not warnings:
            return "Codex accepts the settings that keep it from changing your files."
        lines = [one_line(text, 400) for text in dict.fromkeys(warnings)]
        return Caution("\n".join(lines))
