"""Finds how a host starts us: by an entry, a plugin or a hook. Twice is a mistake."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from codex_discussion_mcp import COMPAT_NAME, SERVER_NAME
from codex_discussion_mcp.cli.install.config_file import ConfigFile, UnsafeError
from codex_discussion_mcp.cli.install.entry import is_ours
from codex_discussion_mcp.cli.install.hooks import HookFile
from codex_discussion_mcp.cli.install.hosts import Host, Registration, claude_home, known_hosts
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.hooks.hosts import HOOK_HOSTS
from codex_discussion_mcp.util.paths import user_policy_file
from codex_discussion_mcp.util.wire import Json


@dataclass
class Survey:
    found: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def survey(host_name: str, project: Path) -> Survey:
    host, result = known_hosts()[host_name], Survey()
    scopes = [Registration(host, each, SERVER_NAME) for each in (None, project)]
    try:
        servers = set()  # Of two entries with one name, a host starts only one.
        for file, name, entry in _entries(host_name, scopes, project):
            result.found.append(f"the entry {name} in {file}")
            servers |= set() if "--compat" in str(entry) else {name}
        has_plugin = _has_plugin(host_name, host, project)
        if has_plugin:
            result.found.append("the plugin")
        if len(servers) + has_plugin > 1:
            result.warnings.append(
                f"{host.title} has this server twice, so each tool may appear twice: "
                f"{' and '.join(result.found)}. Remove all but one from those files."
            )
        result.warnings += _overruled_entries(host_name, scopes, project)
        if host_name in HOOK_HOSTS:
            _add_hooks(result, [HookFile(scope, host_name) for scope in scopes], host, project)
    except UnsafeError as error:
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
    """Where the host looks. Of two entries with one name, that in the later table wins."""
    host = scopes[0].host
    files = dict.fromkeys(scope.file for scope in scopes)
    tables = [_Table(file, (host.table,), "Remove it there") for file in files]
    if host_name == "claude":  # `claude mcp add` writes to this local scope by default.
        removal = "It is in the local scope: run `claude mcp remove --scope local {name}` here"
        for folder in dict.fromkeys([project, root_of(project) or project]):
            tables.append(_Table(host.user_file, ("projects", str(folder), host.table), removal))
    return tables


def _entries(
    host_name: str, scopes: list[Registration], project: Path
) -> Iterator[tuple[Path, str, Json]]:
    for table in _tables(host_name, scopes, project):
        for name, entry in table.entries().items():
            if isinstance(entry, dict) and is_ours(entry) and entry.get("enabled", True):
                yield table.file, name, entry


def _overruled_entries(host_name: str, scopes: list[Registration], project: Path) -> Iterator[str]:
    """A warning for each entry of ours in whose place the host starts a different one."""
    tables = _tables(host_name, scopes, project)
    for name in (SERVER_NAME, COMPAT_NAME):
        found = [(table, table.entries()[name]) for table in tables if name in table.entries()]
        for table, entry in found[:-1]:
            winning_table, winning_entry = found[-1]
            if is_ours(entry) and entry != winning_entry:
                yield (
                    f"In this project, another entry {name} in {winning_table.file} takes "
                    f"precedence over the one in {table.file}, whose options then do not apply. "
                    f"{winning_table.how_to_remove.format(name=name)}."
                )


def _has_plugin(host_name: str, host: Host, project: Path) -> bool:
    switches: Json = {}
    if host_name == "claude":
        files = [project / ".claude" / name for name in ("settings.json", "settings.local.json")]
        for file in (claude_home() / "settings.json", *files):
            switches |= ConfigFile(file).get("enabledPlugins", kind=dict)
    elif host_name == "codex":
        for name, table in ConfigFile(host.user_file).get("plugins", kind=dict).items():
            switches[name] = isinstance(table, dict) and table.get("enabled", True)
    elif host_name == "gemini":
        return (host.user_file.parent / "extensions" / SERVER_NAME).is_dir()
    return any(is_on and name.partition("@")[0] == SERVER_NAME for name, is_on in switches.items())


def _add_hooks(result: Survey, files: list[HookFile], host: Host, project: Path) -> None:
    installed = {file.path: file.installed() for file in files}
    for file in files:
        command = installed[file.path].get("stop")
        flags = file.split(command)[1] if command else {}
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
    files = [folder / ".codex-discussion.toml" for folder in (project, root_of(project) or project)]
    tables = [ConfigFile(file).get("review", kind=dict) for file in (*files, user_policy_file())]
    return any(table.get("test_command") for table in tables)
