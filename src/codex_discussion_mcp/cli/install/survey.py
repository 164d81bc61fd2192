"""Finds the entries, plugins and hooks through which a host starts this program.

`doctor` lists them. Both `doctor` and `install` warn of mistakes, such as a server that is
registered twice.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from codex_discussion_mcp import COMPAT_NAME, SERVER_NAME
from codex_discussion_mcp.cli.install.config_file import ConfigFile, UnsafeEditError
from codex_discussion_mcp.cli.install.entry import is_ours
from codex_discussion_mcp.cli.install.hooks import HookFile
from codex_discussion_mcp.cli.install.hosts import Host, Registration, claude_home, known_hosts
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.hooks.hosts import HOOK_HOSTS
from codex_discussion_mcp.util.paths import user_policy_file
from codex_discussion_mcp.util.wire import Json


@dataclass
class Survey:
    """Descriptions of what was found in one host's config, and warnings about it."""

    found: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def survey(host_name: str, project: Path) -> Survey:
    """Examine the host's config for the user and for this project. Nothing is changed."""
    host = known_hosts()[host_name]
    result = Survey()
    scopes = [Registration(host, None, SERVER_NAME), Registration(host, project, SERVER_NAME)]
    try:
        # A set, because a host starts only one of several entries with the same name.
        server_names = set()
        for file, name, entry in _our_entries(host_name, scopes, project):
            result.found.append(f"the entry {name} in {file}")
            if "--compat" not in str(entry):  # A --compat server has different tools.
                server_names.add(name)
        server_count = len(server_names)
        if _has_plugin(host_name, host, project):
            result.found.append("the plugin")
            server_count += 1
        if server_count > 1:
            result.warnings.append(
                f"{host.title} has this server twice, so each tool may appear twice: "
                f"{' and '.join(result.found)}. Remove all but one from those files."
            )
        result.warnings += _precedence_warnings(host_name, scopes, project)
        if host_name in HOOK_HOSTS:
            hook_files = [HookFile(scope, host_name) for scope in scopes]
            _survey_hooks(result, hook_files, host, project)
    except UnsafeEditError as error:
        result.found.append(f"a file that cannot be read ({error})")
    return result


@dataclass(frozen=True)
class _Table:
    """A place in which a host looks for its servers."""

    file: Path
    keys: tuple[str, ...]
    how_to_remove: str

    def entries(self) -> Json:
        return ConfigFile(self.file).get(*self.keys, kind=dict)


def _tables(host_name: str, scopes: list[Registration], project: Path) -> list[_Table]:
    """Return the tables of servers that the host reads. For one name, the later table wins."""
    host = scopes[0].host
    files = dict.fromkeys(scope.file for scope in scopes)
    tables = [_Table(file, (host.table,), "Remove it there") for file in files]
    if host_name == "claude":  # `claude mcp add` writes to this local scope by default.
        removal = "It is in the local scope: run `claude mcp remove --scope local {name}` here"
        for folder in dict.fromkeys([project, root_of(project) or project]):
            tables.append(_Table(host.user_file, ("projects", str(folder), host.table), removal))
    return tables


def _our_entries(
    host_name: str, scopes: list[Registration], project: Path
) -> Iterator[tuple[Path, str, Json]]:
    """Yield the file, name and content of each enabled entry that starts this server."""
    for table in _tables(host_name, scopes, project):
        for name, entry in table.entries().items():
            if isinstance(entry, dict) and is_ours(entry) and entry.get("enabled", True):
                yield table.file, name, entry


def _precedence_warnings(
    host_name: str, scopes: list[Registration], project: Path
) -> Iterator[str]:
    """Yield a warning for each entry of ours that a different entry of the same name overrides."""
    tables = _tables(host_name, scopes, project)
    for name in (SERVER_NAME, COMPAT_NAME):
        same_name = [(table, table.entries()[name]) for table in tables if name in table.entries()]
        if not same_name:
            continue
        winning_table, winning_entry = same_name[-1]
        for table, entry in same_name[:-1]:
            if is_ours(entry) and entry != winning_entry:
                yield (
                    f"In this project, another entry {name} in {winning_table.file} takes "
                    f"precedence over the one in {table.file}, whose options then do not apply. "
                    f"{winning_table.how_to_remove.format(name=name)}."
                )


def _has_plugin(host_name: str, host: Host, project: Path) -> bool:
    """Return whether the host has this server's plugin, or Gemini CLI's extension, enabled."""
    plugins: Json = {}  # Maps "PLUGIN@MARKETPLACE" to whether that plugin is enabled.
    if host_name == "claude":
        files = [project / ".claude" / name for name in ("settings.json", "settings.local.json")]
        for file in (claude_home() / "settings.json", *files):
            plugins |= ConfigFile(file).get("enabledPlugins", kind=dict)
    elif host_name == "codex":
        for name, table in ConfigFile(host.user_file).get("plugins", kind=dict).items():
            plugins[name] = isinstance(table, dict) and table.get("enabled", True)
    elif host_name == "gemini":
        return (host.user_file.parent / "extensions" / SERVER_NAME).is_dir()
    return any(is_on and name.partition("@")[0] == SERVER_NAME for name, is_on in plugins.items())


def _survey_hooks(result: Survey, files: list[HookFile], host: Host, project: Path) -> None:
    """Add our hooks in these files, and any warnings about them, to `result`."""
    installed = {file.path: file.installed() for file in files}
    for file in files:
        command = installed[file.path].get("stop")
        if not command:
            continue
        flags = file.flags_in(command)
        lacks_a_command = "--run-tests" in flags.values() and "--test-command" not in flags
        if lacks_a_command and not _has_a_test_command(project):
            result.warnings.append(
                "The stop hook has --run-tests, but this project has no test command, so no test "
                "will run. Give --test-command, or commit test_command under [review] in "
                ".codex-discussion.toml."
            )
    for kind in ("plan", "stop"):
        paths = [str(path) for path, hooks in installed.items() if kind in hooks]
        result.found += [f"the {kind} hook in {path}" for path in paths]
        if len(paths) > 1:
            result.warnings.append(
                f"{host.title} has the {kind} hook twice, and may run two reviews: in "
                f"{' and '.join(paths)}. Uninstall one of them."
            )


def _has_a_test_command(project: Path) -> bool:
    """Return whether the project's, the repository's or the user's settings name a test command."""
    root = root_of(project) or project
    files = [folder / ".codex-discussion.toml" for folder in (project, root)]
    files.append(user_policy_file())
    tables = [ConfigFile(file).get("review", kind=dict) for file in files]
    return any(table.get("test_command") for table in tables)
