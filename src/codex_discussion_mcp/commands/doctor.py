"""`doctor`: takes the steps of a first turn, short of the turn, and reports each."""

import json
from argparse import Namespace

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.requests import Origin
from codex_discussion_mcp.commands import terminal
from codex_discussion_mcp.discussion.selection import Choice
from codex_discussion_mcp.discussion.service import Discussions
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.settings import Settings
from codex_discussion_mcp.wire import Json


def main(settings: Settings, arguments: Namespace) -> int:
    async def report(discussions: Discussions) -> int:
        checks = await _Checks(discussions).run()
        healthy = all(check["ok"] for check in checks)
        if arguments.json:
            terminal.say(json.dumps({"ok": healthy, "checks": checks}, ensure_ascii=False))
        else:
            for check in checks:
                terminal.say("{status:8}{name:10}{detail}".format(**check))
        return 0 if healthy else 1

    return terminal.run(settings, report)


class _Checks:
    def __init__(self, discussions: Discussions) -> None:
        self._discussions = discussions
        self._query = discussions.pool.query
        self._project = discussions.settings.project()

    async def run(self) -> list[Json]:
        results: dict[str, Json] = {}
        for name, check, needs in [
            ("codex", self._codex, []),
            ("version", lambda: self._query(self._version), ["codex"]),
            ("config", lambda: self._query(self._config), ["version"]),
            ("login", lambda: self._query(self._login), ["config"]),
            ("catalog", self._catalog, ["config"]),
            ("sandbox", lambda: self._query(self._sandbox), ["config"]),
            ("isolation", self._isolation, ["login", "catalog", "sandbox"]),
        ]:
            if unmet := [need for need in needs if not results[need]["ok"]]:
                result = {"status": "skipped", "detail": f"Needs {' and '.join(unmet)}."}
            else:
                try:
                    result = {"status": "ok", "detail": await check()}
                except DiscussionError as error:
                    result = {"status": "failed", "detail": error.message, "code": error.code}
            results[name] = {"name": name, "ok": result["status"] == "ok", **result}
        return list(results.values())

    async def _codex(self) -> str:
        return self._discussions.pool.launch.executable()

    async def _version(self, codex: Codex) -> str:
        return codex.version.text

    async def _config(self, codex: Codex) -> str:
        provider = (await codex.config(self._project)).model_provider or "openai"
        return f"{codex.home}, provider {provider}"

    async def _login(self, codex: Codex) -> str:
        await codex.require_login()
        return "Present, or not needed. Only a turn can show that the provider accepts it."

    async def _catalog(self) -> str:
        catalog = await self._discussions.catalog()
        return f"{len(catalog.models())} models, default {catalog.select(Choice()).model}"

    async def _sandbox(self, codex: Codex) -> str:
        await codex.require_sandbox(self._project)
        return "Runs a command."

    async def _isolation(self) -> str:
        setup = await (loader := self._discussions.loader).prepare(self._project)
        await loader.load(Origin.new(), setup, setup.catalog.select(Choice()))  # Not stored.
        return "Codex takes the read-only profile."
