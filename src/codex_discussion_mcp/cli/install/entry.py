"""Builds the entry that starts this server in a host: its command, options and environment.

Installing again merges the new entry into the old one. That must not undo what the user has set,
above all a --deny-read that hides files from Codex.

In this module an *option* is a list of words: `["--cwd=/x"]`, `["--cwd", "/x"]` or `["--compat"]`.
"""

import fnmatch
import os
import re
import shutil
from dataclasses import asdict
from pathlib import Path

from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.cli.install import launcher
from codex_discussion_mcp.cli.install.config_file import ConfigFile, UnsafeEditError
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

# The programs that must be on the entry's PATH. Codex from npm needs `node`. NixOS has none of
# these in the folders of _SYSTEM_PATH, not even `rm`, `find` and `bash`.
_PROGRAMS = ("codex", "node", "git", "rm", "find", "bash")
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
# Variables that hold a path. Their values are copied into the entry.
_PATH_VARIABLES = (
    "CODEX_HOME",
    "CODEX_CA_CERTIFICATE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "UV_CACHE_DIR",
    "XDG_CONFIG_HOME",  # Without it, the server would not find the user's policy file.
    "XDG_CACHE_HOME",
)
# Variables that the entry forwards by name. Their values are never written to the file.
_FORWARDED_VARIABLES = (
    "OPENAI_API_KEY",
    "CODEX_API_KEY",
    # A proxy's address may contain a password.
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "https_proxy",
    "http_proxy",
    "all_proxy",
    "no_proxy",
    # A keyring needs these two, and their values change with each login.
    "DBUS_SESSION_BUS_ADDRESS",
    "XDG_RUNTIME_DIR",
)
# A conventional name of a variable, such as MY_API_KEY.
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9]*_[A-Z0-9_]+")
# The flag for each field of `Settings`, such as "--deny-read" for "deny_read".
FLAGS = {name: "--" + name.replace("_", "-") for name in asdict(Settings())}


def make_entry(host: Host, options: Json, project: Path | None, auto_approve: bool) -> Json:
    """Return a new entry that starts this server in the host.

    `options` are the server's options that were given, under their names in `Settings`.
    `project` is None for an entry in the user's scope.
    """
    settings = Settings(**options)
    options = dict(options)
    if project and not host.starts_in_project:
        options["cwd"] = project
    if settings.codex_command:
        options["codex_command"] = _absolute_program(settings.codex_command)
    command, *arguments = [*launcher.command(), *_as_arguments(options)]
    env = _path_variables()
    _require_literal(host, [command, *arguments, *env.values()])

    entry = host.defaults | {"command": command, "args": arguments, "env": env}
    forwarded = _forwarded_names(settings)
    if host.forwarding_key:
        entry[host.forwarding_key] = forwarded
    elif host.reference:
        for name in forwarded:
            if name in os.environ:
                env[name] = host.reference % name

    if auto_approve:
        if host.approval_list:
            served_tools = compat.TOOLS if settings.compat else tools.TOOLS
            entry[host.approval_list] = list(served_tools)
        entry |= host.approval
    return entry


def _path_variables() -> dict[str, str]:
    """Return PATH and the other variables whose values the entry stores, with absolute paths."""
    env = {"PATH": _search_path()}
    for name in _PATH_VARIABLES:
        if os.environ.get(name):
            env[name] = os.path.abspath(os.environ[name])
    codex_program = os.environ.get(PATH_VARIABLE)
    if codex_program:
        env[PATH_VARIABLE] = _absolute_program(codex_program)
    return env


def _forwarded_names(settings: Settings) -> list[str]:
    """Return the names of the variables that the host should pass on to the server."""
    policy = read_file(user_policy_file())
    passed = []
    for glob in [*settings.pass_env, *policy.get("pass_env", [])]:
        passed += fnmatch.filter(os.environ, glob)
    return list(dict.fromkeys([*_FORWARDED_VARIABLES, *_provider_variables(), *passed]))


def _as_arguments(options: Json) -> list[str]:
    """Turn fields of `Settings` back into command-line arguments. A list repeats its flag."""
    arguments = []
    for name, setting in options.items():
        values = setting if isinstance(setting, list) else [setting]
        for value in values:
            if value is True:
                arguments.append(FLAGS[name])
            else:
                arguments.append(f"{FLAGS[name]}={value}")
    return arguments


def _absolute_program(command: str) -> str:
    command = os.path.expanduser(command)
    return os.path.abspath(shutil.which(command) or command)


def _search_path() -> str:
    """Return the entry's PATH: our PATH's folders that have needed programs, then the system's."""
    needed = set()
    for name in (*_PROGRAMS, *_token_programs()):
        program = shutil.which(name)
        if program:
            needed.add(os.path.dirname(program))
    folders = []
    for folder in os.get_exec_path():
        if os.path.isabs(folder) and folder.rstrip("/") in needed:
            # A version manager such as fnm puts a symlink on PATH that may vanish when the shell
            # exits, so the symlink's target is listed too.
            folders += [folder, os.path.realpath(folder)]
    return ":".join(dict.fromkeys([*folders, *_SYSTEM_PATH]))


def _providers() -> list[Json]:
    """Return the model providers that Codex's config.toml defines."""
    try:
        providers = ConfigFile(codex_home() / "config.toml").get("model_providers", kind=dict)
    except UnsafeEditError:
        return []  # A broken Codex config need not stop the install. `doctor` reports it.
    return [provider for provider in providers.values() if isinstance(provider, dict)]


def _token_programs() -> list[str]:
    """Return the programs that Codex runs to get its providers' tokens."""
    return [words[0] for words in map(token_command, _providers()) if words]


def _provider_variables() -> list[str]:
    """Return the names of the variables that hold the providers' keys and headers."""
    names = []
    for provider in _providers():
        names += variables_of(provider)
    # Some people put the key itself in `env_key`, and it must not be copied into the entry. A
    # name therefore counts only if such a variable is set, or if it looks like a variable's name.
    return [name for name in names if name in os.environ or _VARIABLE_NAME.fullmatch(name)]


def _require_literal(host: Host, values: list[str]) -> None:
    """Raise INVALID_ARGUMENT if the host would expand a part of any value as a variable."""
    for value in values:
        if host.expands and re.search(host.expands, value):
            message = f"{host.title} would take the $ in {value!r} for a variable. Rename it."
            raise DiscussionError("INVALID_ARGUMENT", message)


# Installing again adds to the values of these flags. For any other flag it replaces them.
_CUMULATIVE_FLAGS = ("--deny-read", "--allow-read", "--pass-env")
# The name of our script or of our package: codex-discussion-mcp or codex_discussion_mcp.
_OUR_PROGRAM = re.compile(rf"{COMMAND}|{COMMAND.replace('-', '_')}")
# A program that may start ours, such as uv, uvx, pipx, nix or python3.12.
_LAUNCHER = re.compile(r"uvx?|pipx|nix|python[\d.]*")


def merge(host: Host, old: Json, new: Json) -> Json:
    """Return the `old` entry updated with the `new` one. `old` may be empty.

    The user's wrapper, options, variables and timeouts are kept. Raise UnsafeEditError if the old
    entry cannot be understood.
    """
    old_env = old.get("env") or {}
    old_arguments = old.get("args") or []
    if not isinstance(old_env, dict) or not isinstance(old_arguments, list):
        raise UnsafeEditError("The existing entry has a malformed `env` or `args`.")

    merged = old | new
    for key in host.defaults:
        if key in old:
            merged[key] = old[key]
    merged["env"] = _merged_env(old_env, new["env"])
    for list_key in (host.forwarding_key, host.approval_list):
        if list_key and list_key in new and isinstance(old.get(list_key), list):
            merged[list_key] = _extended(old[list_key], new[list_key])

    old_words = [str(word) for word in (old.get("command", ""), *old_arguments)]
    old_launch, old_options = _split_command(old_words)
    new_launch, new_options = _split_command([new["command"], *new["args"]])
    options = _merged_options(old_options, new_options)
    if host.page_bytes and "--page-bytes" not in map(_flag, options):
        options.append([f"--page-bytes={host.page_bytes}"])
    words = [*_wrapper(old_launch), *new_launch]
    for option in options:
        words += option
    return merged | {"command": words[0], "args": words[1:]}


def _merged_env(old: Json, new: Json) -> Json:
    """Merge two entries' `env`. New values win, except for references such as "${NAME}"."""
    env = old | new
    for name, value in new.items():
        if value.startswith("${") and name in old:
            env[name] = old[name]
    old_path = str(old.get("PATH", ""))
    if old_path:
        # The new folders come first. Otherwise an earlier install's Codex would still be found.
        folders = _extended(new["PATH"].split(":"), old_path.split(":"))
        env["PATH"] = ":".join(folders)
    return env


def portable_entry(host: Host, entry: Json) -> Json:
    """Return the entry without this machine's paths and variables, for a team to share."""
    _, options = _split_command([entry["command"], *entry["args"]])
    arguments = []
    for option in options:
        if not _value(option).startswith("/"):
            arguments += option
    return host.defaults | {"command": COMMAND, "args": arguments}


def is_ours(entry: Json) -> bool:
    """Return whether an entry or a hook mentions this program anywhere."""
    return bool(_OUR_PROGRAM.search(str(entry)))


def _extended(first: list[str], second: list[str]) -> list[str]:
    """Return `first`, followed by the items of `second` that it lacks."""
    return first + [item for item in second if item not in first]


def _split_command(words: list[str]) -> tuple[list[str], list[list[str]]]:
    """Split an entry's command line into the words that launch the server, and its options."""
    program_index = 0
    for index, word in enumerate(words):
        if _OUR_PROGRAM.fullmatch(os.path.basename(word)):
            program_index = index
            break

    launch: list[str] = []
    options: list[list[str]] = []
    for index, word in enumerate(words):
        # A flag before our program belongs to a wrapper, which may have a --cwd of its own.
        if index > program_index and _flag([word]) in FLAGS.values():
            options.append([word])
        elif options:
            options[-1].append(word)
        else:
            launch.append(word)
    return launch, options


def _wrapper(launch: list[str]) -> list[str]:
    """Return the words that the user has put before our program or launcher, such as `op run --`.

    Raise UnsafeEditError if our options are inside one word, as in `sh -c "PROGRAM --deny-read x"`.
    They could not be merged, and would be lost.
    """
    names = [os.path.basename(word) for word in launch]
    names_our_program = any(_OUR_PROGRAM.fullmatch(name) for name in names)
    has_script = any(re.search(rf"{COMMAND}\S*\s+--", word) for word in launch)
    if has_script and not names_our_program:
        raise UnsafeEditError(
            "The existing entry starts this server from a shell's script, so its options "
            "cannot be updated."
        )
    for index, name in enumerate(names):
        if _OUR_PROGRAM.fullmatch(name) or _LAUNCHER.fullmatch(name):
            return launch[:index]
    return []


def _merged_options(old_options: list[list[str]], new_options: list[list[str]]) -> list[list[str]]:
    """Return the old options updated with the new ones. A flag given again keeps its position."""
    options = list(old_options)
    for flag in dict.fromkeys(map(_flag, new_options)):
        old = [option for option in options if _flag(option) == flag]
        new = [option for option in new_options if _flag(option) == flag]
        old_values = [_value(option) for option in old]
        new_values = [_value(option) for option in new]
        if flag in _CUMULATIVE_FLAGS:
            options += [option for option in new if _value(option) not in old_values]
        elif old_values != new_values:
            position = options.index(old[0]) if old else len(options)
            following = [option for option in options[position:] if option not in old]
            options[position:] = new + following
    return options


def _flag(option: list[str]) -> str:
    return option[0].partition("=")[0]


def _value(option: list[str]) -> str:
    """Return "/x" for both `["--cwd", "/x"]` and `["--cwd=/x"]`, and "" if there is no value."""
    return " ".join(option[1:]) or option[0].partition("=")[2]
