"""One host's entry for this server: its command, options and environment.

Installing again adds to an entry. It must not undo what the user set, least of all a denial.
"""

import fnmatch
import os
import re
import shutil
from dataclasses import asdict
from pathlib import Path

from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.cli.install import launcher
from codex_discussion_mcp.cli.install.config_file import ConfigFile, UnsafeError
from codex_discussion_mcp.cli.install.hosts import Host
from codex_discussion_mcp.codex.home import codex_home
from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from codex_discussion_mcp.codex.provider import token_command, variables_of
from codex_discussion_mcp.privacy.policy import read_file
from codex_discussion_mcp.server import compat, tools
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import user_policy_file
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import Json

# npm's Codex starts with `env node`. On NixOS the last ones are in none of the system's folders.
_PROGRAMS = ("codex", "node", "git", "rm", "find", "bash")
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
    """The entry that starts this server in a host.

    `options` are the flags that were given, under their names in `Settings`.
    """
    settings, options = Settings(**options), dict(options)
    if project and not host.starts_in_project:
        options["cwd"] = project
    if settings.codex_command:
        options["codex_command"] = _absolute(settings.codex_command)
    command, *arguments = [*launcher.command(), *_options(options)]
    env = {"PATH": _search_path()}
    env |= {n: os.path.abspath(os.environ[n]) for n in _PATH_VARIABLES if os.environ.get(n)}
    named = os.environ.get(PATH_VARIABLE)
    if named:
        env[PATH_VARIABLE] = _absolute(named)
    _require_literal(host, [command, *arguments, *env.values()])

    entry = host.defaults | {"command": command, "args": arguments, "env": env}
    globs = [*settings.pass_env, *read_file(user_policy_file()).get("pass_env", [])]
    passed = [name for glob in globs for name in fnmatch.filter(os.environ, glob)]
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
    """The terminal's folders that have a program which we need, in their order."""
    needed = set()
    for name in (*_PROGRAMS, *_token_programs()):
        found = shutil.which(name)
        if found:
            needed.add(os.path.dirname(found))
    folders = []
    for folder in os.get_exec_path():
        if os.path.isabs(folder) and folder.rstrip("/") in needed:
            # A version manager's link may go with its shell, as fnm's does. Its target stays.
            folders += [folder, os.path.realpath(folder)]
    return ":".join(dict.fromkeys([*folders, *_SYSTEM_PATH]))


def _providers() -> list[Json]:
    try:
        providers = ConfigFile(codex_home() / "config.toml").get("model_providers", kind=dict)
    except UnsafeError:
        return []  # `doctor` reports a broken Codex config. It need not stop this host's set-up.
    return [provider for provider in providers.values() if isinstance(provider, dict)]


def _token_programs() -> list[str]:
    return [words[0] for words in map(token_command, _providers()) if words]


def _provider_variables() -> list[str]:
    names = [name for provider in _providers() for name in variables_of(provider)]
    # Some people put the key itself in env_key.
    return [name for name in names if name in os.environ or _VARIABLE.fullmatch(name)]


def _require_literal(host: Host, values: list[str]) -> None:
    for value in values:
        if host.expands and re.search(host.expands, value):
            message = f"{host.title} would take the $ in {value!r} for a variable. Rename it."
            raise DiscussionError("INVALID_ARGUMENT", message)


_ADDING = ("--deny-read", "--allow-read", "--pass-env")
_OUR_PROGRAM = re.compile(rf"{COMMAND}|{COMMAND.replace('-', '_')}")
_LAUNCHER = re.compile(r"uvx?|pipx|nix|python[\d.]*")


def merge(host: Host, old: Json, new: Json) -> Json:
    old_env, old_arguments = old.get("env") or {}, old.get("args") or []
    if not isinstance(old_env, dict) or not isinstance(old_arguments, list):
        raise UnsafeError("The entry that is there has a malformed `env` or `args`.")
    merged = old | new | {key: old[key] for key in host.defaults if key in old}
    references = {name for name, value in new["env"].items() if value.startswith("${")}
    merged["env"] = old_env | new["env"] | {n: old_env[n] for n in references & old_env.keys()}
    own_path = str(old_env.get("PATH", ""))
    if own_path:  # The terminal's folders come first, or an earlier install's Codex would stay.
        folders = _extended(new["env"]["PATH"].split(":"), own_path.split(":"))
        merged["env"]["PATH"] = ":".join(folders)
    for key in (host.forwarding_key, host.approval_list):
        if key and key in new and isinstance(old.get(key), list):
            merged[key] = _extended(old[key], new[key])

    launch, kept = _split([str(word) for word in (old.get("command", ""), *old_arguments)])
    ours, given = _split([new["command"], *new["args"]])
    options = _merged_options(kept, given)
    if host.page_bytes and "--page-bytes" not in map(_flag, options):
        options.append([f"--page-bytes={host.page_bytes}"])
    words = [*_wrapper(launch), *ours, *(word for option in options for word in option)]
    return merged | {"command": words[0], "args": words[1:]}


def portable_entry(host: Host, entry: Json) -> Json:
    """The entry without this machine's paths and variables, for a file that a team shares."""
    _, options = _split([entry["command"], *entry["args"]])
    shared = [option for option in options if not _value(option).startswith("/")]
    arguments = [word for option in shared for word in option]
    return host.defaults | {"command": COMMAND, "args": arguments}


def is_ours(entry: Json) -> bool:
    return bool(_OUR_PROGRAM.search(str(entry)))


def _extended(old: list[str], new: list[str]) -> list[str]:
    return old + [each for each in new if each not in old]


def _split(words: list[str]) -> tuple[list[str], list[list[str]]]:
    """What starts us, and each of our options with its value."""
    programs = [i for i, word in enumerate(words) if _OUR_PROGRAM.fullmatch(os.path.basename(word))]
    launch: list[str] = []
    options: list[list[str]] = []
    for index, word in enumerate(words):
        # A wrapper may have a --cwd of its own.
        if _flag([word]) in FLAGS.values() and index > min(programs, default=0):
            options.append([])
        (options[-1] if options else launch).append(word)
    return launch, options


def _wrapper(launch: list[str]) -> list[str]:
    """What the user has put before our own command, such as `op run --`."""
    names = [os.path.basename(word) for word in launch]
    is_named = any(map(_OUR_PROGRAM.fullmatch, names))
    starts = [i for i, n in enumerate(names) if _OUR_PROGRAM.fullmatch(n) or _LAUNCHER.fullmatch(n)]
    if not is_named and any(re.search(rf"{COMMAND}\S*\s+--", word) for word in launch):
        raise UnsafeError("The entry that is there starts this server from a shell's script.")
    return launch[: min(starts, default=0)]


def _merged_options(kept: list[list[str]], given: list[list[str]]) -> list[list[str]]:
    """Adds the `given` options to the `kept` ones. One that is given again stays in its place."""
    options = list(kept)
    for flag in dict.fromkeys(map(_flag, given)):
        old, new = ([o for o in each if _flag(o) == flag] for each in (options, given))
        if flag in _ADDING:
            options += [option for option in new if _value(option) not in map(_value, old)]
        elif list(map(_value, old)) != list(map(_value, new)):
            place = options.index(old[0]) if old else len(options)
            options[place:] = new + [option for option in options[place:] if option not in old]
    return options


def _flag(option: list[str]) -> str:
    return option[0].partition("=")[0]


def _value(option: list[str]) -> str:
    return " ".join(option[1:]) or option[0].partition("=")[2]
