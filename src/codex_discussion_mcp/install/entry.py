"""One host's entry for this server: its command, options and environment."""

import fnmatch
import os
import re
import shutil
from dataclasses import asdict
from pathlib import Path

from codex_discussion_mcp.codex.home import codex_home
from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.install import launcher
from codex_discussion_mcp.install.config_file import ConfigFile, UnsafeError
from codex_discussion_mcp.install.hosts import Host
from codex_discussion_mcp.server import compat, tools
from codex_discussion_mcp.settings import Settings
from codex_discussion_mcp.wire import Json

_PROGRAMS = ("codex", "node", "git")  # npm's Codex starts with `env node`.
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_PATH_VARIABLES = (
    "CODEX_HOME",
    "CODEX_CA_CERTIFICATE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "UV_CACHE_DIR",
    "XDG_CONFIG_HOME",  # Or the server would miss the user's policy.
    "XDG_CACHE_HOME",
)
_SECRET_VARIABLES = (  # Passed by name only. A proxy's address may hold a password.
    *("OPENAI_API_KEY", "CODEX_API_KEY", "HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("https_proxy", "http_proxy", "all_proxy", "no_proxy"),
    *("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"),  # A keyring's, which change with each login.
)
_VARIABLE = re.compile(r"[A-Z][A-Z0-9]*_[A-Z0-9_]+")
FLAGS = {name: "--" + name.replace("_", "-") for name in asdict(Settings())}


def make_entry(host: Host, options: Json, project: Path | None, auto_approve: bool) -> Json:
    """`options` are the flags that were given, under their names in `Settings`."""
    settings, options = Settings(**options), dict(options)
    if project and not host.starts_in_project:
        options["cwd"] = project
    if settings.codex_command:
        options["codex_command"] = _absolute(settings.codex_command)
    command, *arguments = [*launcher.command(), *_options(options)]
    env = {"PATH": _search_path()}
    env |= {n: os.path.abspath(os.environ[n]) for n in _PATH_VARIABLES if os.environ.get(n)}
    if named := os.environ.get(PATH_VARIABLE):
        env[PATH_VARIABLE] = _absolute(named)
    _require_literal(host, [command, *arguments, *env.values()])

    entry = host.defaults | {"command": command, "args": arguments, "env": env}
    passed = [name for glob in settings.pass_env for name in fnmatch.filter(os.environ, glob)]
    secrets = list(dict.fromkeys([*_SECRET_VARIABLES, *_provider_variables(), *passed]))
    if host.forwarding_key:
        entry[host.forwarding_key] = secrets
    elif host.reference:
        env |= {name: host.reference % name for name in secrets if name in os.environ}
    if auto_approve and host.approval_list:
        entry[host.approval_list] = list(compat.TOOLS if settings.compat else tools.TOOLS)
    return entry | (host.approval if auto_approve else {})


def _options(given: Json) -> list[str]:
    return [
        FLAGS[name] if each is True else f"{FLAGS[name]}={each}"
        for name, value in given.items()
        for each in (value if isinstance(value, list) else [value])
    ]


def _absolute(command: str) -> str:
    command = os.path.expanduser(command)
    return os.path.abspath(shutil.which(command) or command)


def _search_path() -> str:
    needed = {os.path.dirname(found) for name in _PROGRAMS if (found := shutil.which(name))}
    folders = [f for f in os.get_exec_path() if os.path.isabs(f) and f.rstrip("/") in needed]
    return ":".join(dict.fromkeys([*folders, *_SYSTEM_PATH]))


def _provider_variables() -> list[str]:
    try:
        providers = ConfigFile(codex_home() / "config.toml").get("model_providers", kind=dict)
    except UnsafeError:
        return []  # `doctor` reports a broken Codex config. It need not stop this host's set-up.
    names = []
    for provider in providers.values():
        if isinstance(provider, dict):
            names += [provider.get("env_key"), *provider.get("env_http_headers", {}).values()]
    # Some people put the key itself in env_key.
    return [name for name in map(str, names) if name in os.environ or _VARIABLE.fullmatch(name)]


def _require_literal(host: Host, values: list[str]) -> None:
    for value in values:
        if host.expands and re.search(host.expands, value):
            message = f"{host.title} would take the $ in {value!r} for a variable. Rename it."
            raise DiscussionError("INVALID_ARGUMENT", message)
