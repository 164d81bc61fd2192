"""Which Codex, provider and policy this process has. `install` compares two such descriptions."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from codex_discussion_mcp.api.results import Result
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.launch import api_key
from codex_discussion_mcp.codex.provider import codex_variables, token_command, variables_of
from codex_discussion_mcp.privacy.policy import user_policy
from codex_discussion_mcp.supervisor.program import run_program
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import Json


@dataclass(frozen=True, kw_only=True)
class Setup(Result):
    """No field holds a secret."""

    codex: str  # Its real path.
    version: str
    home: str
    provider: str
    credentials: list[str] = field(default_factory=list)  # Those that are there, by their names.
    policy: list[str] = field(default_factory=list)


async def setup_of(codex: Codex, settings: Settings) -> Setup:
    config = await codex.config()
    provider = (config.model_providers or {}).get(config.provider) or {}
    policy = user_policy(settings, config, settings.folder())
    return Setup(
        codex=os.path.realpath(codex.executable),
        version=codex.version.text,
        home=os.path.realpath(codex.home),
        provider=config.provider,
        credentials=[*await _login(codex), *await _own_credentials(provider, codex.home)],
        policy=[f"{line.key} = {line.value}" for line in policy.lines],
    )


async def _login(codex: Codex) -> list[str]:
    try:
        account = await codex.require_login()
    except DiscussionError:
        return []
    if not account:
        return []
    return ["the variable CODEX_API_KEY" if api_key() else f"a login ({account.type})"]


async def _own_credentials(provider: Json, home: Path) -> list[str]:
    """The provider's variables that are set, and its token program if that gives a token."""
    variables = codex_variables(home)
    found = [f"the variable {name}" for name in variables_of(provider) if variables.get(name)]
    words = token_command(provider)
    if not words:
        return found
    folder = home / str(provider["auth"].get("cwd") or ".")
    with suppress(OSError):  # The program is not on PATH.
        done = await run_program(words, cwd=folder, env=variables, seconds=timing.TOOL_START)
        if done.status == 0 and done.output.strip():
            found.append(f"a token from the program {words[0]}")
    return found
