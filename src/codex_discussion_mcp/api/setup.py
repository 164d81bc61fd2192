"""Describes which Codex, model provider, credentials and policy this process uses.

The `install` command gets one description in the terminal's environment and one in the host's, and
warns if they differ.
"""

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
    """What a server process would use to reach Codex. No field holds a secret."""

    codex: str  # The path of the executable, with symlinks resolved.
    version: str
    home: str
    provider: str
    # A description of each available credential, such as "the variable CODEX_API_KEY".
    credentials: list[str] = field(default_factory=list)
    policy: list[str] = field(default_factory=list)  # The user's settings, as "key = value".


async def setup_of(codex: Codex, settings: Settings) -> Setup:
    config = await codex.config()
    providers = config.model_providers or {}
    provider = providers.get(config.provider) or {}
    policy = user_policy(settings, config, settings.folder())
    credentials = await _login_credentials(codex)
    credentials += await _provider_credentials(provider, codex.home)
    return Setup(
        codex=os.path.realpath(codex.executable),
        version=codex.version.text,
        home=os.path.realpath(codex.home),
        provider=config.provider,
        credentials=credentials,
        policy=[f"{line.key} = {line.value}" for line in policy.lines],
    )


async def _login_credentials(codex: Codex) -> list[str]:
    """Return a description of Codex's login as a list of one, or [] if there is no login."""
    try:
        account = await codex.require_login()
    except DiscussionError:
        return []
    if not account:
        return []
    if api_key():
        return ["the variable CODEX_API_KEY"]
    return [f"a login ({account.type})"]


async def _provider_credentials(provider: Json, home: Path) -> list[str]:
    """Describe the provider's variables that are set, and its token program if that works."""
    variables = codex_variables(home)
    set_names = [name for name in variables_of(provider) if variables.get(name)]
    credentials = [f"the variable {name}" for name in set_names]
    command = token_command(provider)
    if not command:
        return credentials
    folder = home / str(provider["auth"].get("cwd") or ".")
    with suppress(OSError):  # The program is not on PATH.
        done = await run_program(command, cwd=folder, env=variables, seconds=timing.TOOL_START)
        if done.status == 0 and done.output.strip():
            credentials.append(f"a token from the program {command[0]}")
    return credentials
