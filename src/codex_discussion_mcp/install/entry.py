"""One host's entry for this server: its command, options and environment."""

import fnmatch
import os
import re
import shutil
from dataclasses import asdict, replace
from pathlib import Path

from codex_discussion_mcp.codex.home import codex_home
from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.install import launcher
from codex_discussion_mcp.install.config_file import ConfigFile, UnsafeError
from codex_discussion_mcp.install.hosts import Host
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
_ADDING = {"--deny-read", "--allow-read", "--pass-env"}
_FLAGS = {name: "--" + name.replace("_", "-") for name in asdict(Settings())}


def make_entry(host: Host, settings: Settings, project: Path | None, auto_approve: bool) -> Json:
    if project and not host.starts_in_project:
        settings = replace(settings, cwd=project)
    if named := settings.codex_command:
        settings = replace(settings, codex_command=_absolute(named))
    command, *arguments = [*launcher.command(), *_options(settings)]
    env = {"PATH": _search_path()}
    env |= {n: os.path.abspath(os.environ[n]) for n in _PATH_VARIABLES if os.environ.get(n)}
    if named := os.environ.get(PATH_VARIABLE):
        env[PATH_VARIABLE] = _absolute(named)
    _require_literal(host, [command, *arguments, *env.values()])

    entry = host.defaults | {"command": command, "args": arguments, "env": env}
    if host.page_bytes and settings.page_bytes == Settings.page_bytes:
        arguments.append(_page_option(host))
    passed = [name for glob in settings.pass_env for name in fnmatch.filter(os.environ, glob)]
    secrets = list(dict.fromkeys([*_SECRET_VARIABLES, *_provider_variables(), *passed]))
    if host.forwarding_key:
        entry[host.forwarding_key] = secrets
    elif host.reference:
        env |= {name: host.reference % name for name in secrets if name in os.environ}
    return entry | (host.approval if auto_approve else {})


def merge(host: Host, old: Json, new: Json) -> Json:
    """Installing again must not undo what the user set, least of all a --deny-read."""
    old_env, old_arguments = old.get("env") or {}, old.get("args") or []
    if not isinstance(old_env, dict) or not isinstance(old_arguments, list):
        raise UnsafeError("The entry that is there has a malformed `env` or `args`.")
    merged = old | new | {key: old[key] for key in host.defaults if key in old}
    references = {name for name, value in new["env"].items() if value.startswith("${")}
    merged["env"] = old_env | new["env"] | {n: old_env[n] for n in references & old_env.keys()}
    folders = f"{new['env']['PATH']}:{old_env.get('PATH', '')}".split(":")
    merged["env"]["PATH"] = ":".join(dict.fromkeys(filter(None, folders)))
    if (key := host.forwarding_key) and isinstance(old.get(key), list):
        merged[key] = old[key] + [name for name in new[key] if name not in old[key]]
    kept, given = _by_flag(old_arguments), _by_flag(new["args"])
    if given.get("--page-bytes") == [_page_option(host)] and "--page-bytes" in kept:
        del given["--page-bytes"]
    for flag in _ADDING & kept.keys() & given.keys():
        given[flag] = kept[flag] + [word for word in given[flag] if word not in kept[flag]]
    merged["args"] = [word for words in (kept | given).values() for word in words]
    return merged


def _page_option(host: Host) -> str:
    return f"--page-bytes={host.page_bytes}"


def _options(settings: Settings) -> list[str]:
    options = []
    for name, value in asdict(settings).items():
        if value != getattr(Settings, name):
            values = value if isinstance(value, list) else [value]
            options += [_FLAGS[name] if v is True else f"{_FLAGS[name]}={v}" for v in values]
    return options


def _by_flag(arguments: list[str]) -> dict[str, list[str]]:
    """What comes before our first flag belongs to the launcher, and is filed under ""."""
    groups: dict[str, list[str]] = {"": []}
    flag = ""
    for word in map(str, arguments):
        if (name := word.partition("=")[0]) in _FLAGS.values():
            flag = name
        groups.setdefault(flag, []).append(word)
    return groups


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
