"""Checks a new entry by starting the server from it, with only the variables that a host passes on.

That server's set-up is compared with the set-up of one started with the terminal's environment.
Running both covers every cause of a difference: a version manager, a wrapper, a variable that the
host withholds, or an option from an earlier install.
"""

import asyncio
import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from codex_discussion_mcp.api.setup import Setup
from codex_discussion_mcp.cli.install.hosts import Host
from codex_discussion_mcp.supervisor.program import run_program
from codex_discussion_mcp.util.conditions import together
from codex_discussion_mcp.util.values import parse
from codex_discussion_mcp.util.wire import MALFORMED, Json, one_line

TIMEOUT_SECONDS = 60
# The variables that a program has when it is started from the desktop. Every host passes them on.
_DESKTOP_VARIABLES = ("HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "LANG")


def check_installed_entry(host: Host, entry: Json, terminals_entry: Json) -> list[str]:
    """Start a server from each entry, and return a warning for each way in which they differ.

    `entry` runs as the host would run it. `terminals_entry` has only the options of this
    `install`, and runs with the terminal's environment.
    """

    async def ask_both() -> tuple[Setup | str, Setup | str]:
        in_host = _setup_from(entry, _host_environment(host, entry))
        return await together(in_host, _setup_from(terminals_entry, dict(os.environ)))

    in_host, in_terminal = asyncio.run(ask_both())
    if isinstance(in_terminal, str):
        return [
            f"The new config was not tested, as the server fails in this terminal: {in_terminal}"
        ]
    if isinstance(in_host, str):
        return [
            f"{host.title} may be unable to start the server. It works with this terminal's "
            f"environment, but fails from the entry alone: {in_host}"
        ]
    return list(differences(host.title, in_host, in_terminal))


def differences(title: str, in_host: Setup, in_terminal: Setup) -> Iterator[str]:
    """Yield a warning, with its fix, for each difference. `title` is the host's name."""
    if (in_host.codex, in_host.version) != (in_terminal.codex, in_terminal.version):
        yield (
            f"{title} will run Codex {in_host.version} at {in_host.codex}, and this terminal runs "
            f"{in_terminal.version} at {in_terminal.codex}. To use the terminal's, install again "
            f"with --codex-command {shlex.quote(in_terminal.codex)}"
        )
    if in_host.home != in_terminal.home:
        yield (
            f"{title} will use Codex's home {in_host.home}, and this terminal uses "
            f"{in_terminal.home}. Correct CODEX_HOME in the entry's `env`."
        )
    if in_host.provider != in_terminal.provider:
        yield (
            f"{title} will use the provider {in_host.provider}, and this terminal uses "
            f"{in_terminal.provider}. Correct CODEX_HOME or --codex-arg in the entry."
        )
    missing = _only_in(in_terminal.credentials, in_host.credentials)
    if missing:
        yield (
            f"Codex's model provider may not get {missing}, unless {title} is started from this "
            "terminal. To be sure, put the variables that the provider needs "
            f"into {Path(in_host.home, '.env')}, or for OpenAI run `login`."
        )
    lacking = _only_in(in_terminal.policy, in_host.policy)
    if lacking:
        yield (
            f"The privacy setting {lacking} applies in this terminal, but will not in {title}. "
            "Correct the entry's `env`."
        )
    further = _only_in(in_host.policy, in_terminal.policy)
    if further:
        yield (
            f"Unlike this terminal, {title} will also have the policy {further}. To drop that, "
            "edit the entry, or uninstall and install again."
        )


def _only_in(one: list[str], other: list[str]) -> str:
    """Return the items of `one` that `other` lacks, joined by commas."""
    return ", ".join(item for item in one if item not in other)


def _host_environment(host: Host, entry: Json) -> dict[str, str]:
    """Return the environment that the host would give to this entry's server."""
    names = list(_DESKTOP_VARIABLES)
    if host.forwarding_key:
        forwarded = entry.get(host.forwarding_key) or []
        names += [str(name) for name in forwarded]
    variables = {name: os.environ[name] for name in names if name in os.environ}
    for name, value in entry["env"].items():
        if host.reference and value == host.reference % name:
            variables[name] = os.environ.get(name, "")
        else:
            variables[name] = str(value)
    return variables


async def _setup_from(entry: Json, variables: dict[str, str]) -> Setup | str:
    """Run `doctor --setup` with the entry's command. Return its report, or an error message."""
    words = [entry["command"], *entry["args"], "doctor", "--setup"]
    try:
        done = await run_program(words, cwd=Path.cwd(), env=variables, seconds=TIMEOUT_SECONDS)
    except OSError as error:
        return str(error)
    last_line = done.output.strip().rpartition(b"\n")[2]
    try:
        return parse(Setup, json.loads(last_line))
    except MALFORMED:
        return one_line(done.errors.decode(errors="replace"), 800) or "It gave no answer."
