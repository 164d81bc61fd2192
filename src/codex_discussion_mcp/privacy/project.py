"""Reads a project's own policy file and Codex config, and keeps only the settings that are safe.

Anyone may have written these files, so they may restrict Codex but never give it more access. This
module works by allowlist: a config key that is not named here, such as one that a later Codex adds,
has no effect unless the user passes --trust-project-config.
"""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from codex_discussion_mcp.codex.config import Config, ProjectConfig, leaves
from codex_discussion_mcp.git.layout import parent_checkouts
from codex_discussion_mcp.privacy.policy import (
    LANGUAGE,
    SKIP,
    SWITCHES,
    TEST_COMMAND,
    Line,
    denial_lines,
    invalid_policy,
    lines_of,
    parse_toml,
    read_file,
)
from codex_discussion_mcp.util.paths import user_policy_file
from codex_discussion_mcp.util.values import parse
from codex_discussion_mcp.util.wire import MALFORMED, one_line

POLICY_FILE = ".codex-discussion.toml"
CONFIG_FILE = ".codex/config.toml"

# A project may give these keys any value. It may set a few others too, but only to restrict Codex.
ALLOWED_POLICY_KEYS = ("deny_read", SKIP, LANGUAGE, TEST_COMMAND)
ALLOWED_CONFIG_KEYS = ("model", "review_model", "model_reasoning_effort")
# These keys select and define permission profiles, of which only the denied paths are used.
_DENIAL_KEYS = ("default_permissions", "permissions")
# This key sets environment variables for commands, and is never taken from a project. Codex starts
# the sandbox program itself with these variables, so they would take effect outside the sandbox.
_VARIABLES_KEY = "shell_environment_policy"
# These keys have no effect even in a trusted project, so the files that they name are never read.
_SWITCHED_OFF_KEYS = ("mcp_servers", "hooks", "notify", _VARIABLES_KEY)
_VARIABLES_WARNING = (
    f"{_VARIABLES_KEY} in the project's {CONFIG_FILE} was ignored. To give Codex's commands a "
    "variable, export it in your shell and name it with --pass-env."
)
_VARIABLE = re.compile(r"\$(\w+)|\$\{([^}]*)\}", re.ASCII)  # $NAME or ${NAME}


@dataclass(frozen=True)
class ProjectFiles:
    """Reads a project's policy files, and the paths that its Codex config denies, as `Line`s."""

    root: Path
    project: Path
    codex_home: Path
    user_config: Config
    is_visible: Callable[[str], bool]  # Whether commands get the variable with this name.

    def paths(self) -> list[Path]:
        """Return where policy files and Codex configs may be, from the root down to the project."""
        paths = []
        for folder in reversed([self.project, *self.project.parents]):
            if folder.is_relative_to(self.root):
                paths.append(folder / POLICY_FILE)
                # The config in Codex's home, usually ~/.codex, is the user's and not a project's.
                if os.path.realpath(folder / ".codex") != os.path.realpath(self.codex_home):
                    paths.append(folder / CONFIG_FILE)
        return paths

    def lines_on_disk(self) -> Iterator[Line]:
        """Yield all the project's lines. A worktree or submodule inherits its parent's policy."""
        outer = [checkout / POLICY_FILE for checkout in parent_checkouts(self.root)]
        for path in [*outer, *self.paths()]:
            yield from self.lines(path)

    def lines(self, path: Path, content: bytes | None = None) -> list[Line]:
        """Return one file's lines. If `content` is given, the file is not read from disk."""
        if path.name == POLICY_FILE:
            lines = _policy_file_lines(path, content)
        else:
            lines = self._denials_in_config(path, content)
        for line in lines:
            if line.key == "deny_read":
                self._require_visible_variables(path, str(line.value))
        return lines

    def _denials_in_config(self, path: Path, content: bytes | None) -> list[Line]:
        """Return lines for the paths that the profile selected by a project's config denies."""
        user = self.user_config
        try:
            if content is None and not path.is_file():
                return []
            values = parse_toml(path, content)
            if values.keys().isdisjoint(_DENIAL_KEYS):
                return []
            name = values.get("default_permissions", user.default_permissions)
            profiles = (user.permissions or {}) | values.get("permissions", {})
            config = parse(Config, {"default_permissions": name, "permissions": profiles})
            return list(denial_lines(config, self.project, str(path)))
        except (OSError, RecursionError, *MALFORMED):
            return []  # Codex itself reports a broken config, if it loads that config.

    def _require_visible_variables(self, path: Path, pattern: str) -> None:
        """Raise INVALID_POLICY if a pattern uses an environment variable that Codex may not see.

        Codex tells the model which paths are denied, so "$API_KEY/x" would leak the key.
        """
        for match in _VARIABLE.finditer(pattern):
            name = match[1] or match[2]
            if not self.is_visible(name):
                raise invalid_policy(
                    path,
                    f"a path in it uses the variable {one_line(name, 100)}, which Codex may not "
                    "see. If its value is safe to send to the model, name it with --pass-env",
                )


def _policy_file_lines(path: Path, content: bytes | None) -> list[Line]:
    """Return a project's policy lines. Raise INVALID_POLICY if one would give Codex more access."""
    values = read_file(path, content)
    for key, value in values.items():
        switches_off = key in SWITCHES and not value
        limits_scope = key == "read_scope" and value != "disk"
        if not (switches_off or limits_scope or key in ALLOWED_POLICY_KEYS):
            raise invalid_policy(
                path,
                f"{key}: a project can only narrow what Codex may read and do. "
                f"Move this setting to your own {user_policy_file()}",
            )
    return list(lines_of(values, str(path), path.parent))


def with_allowed_keys(user: Config, project: ProjectConfig) -> Config:
    """Return the user's config, with the models and effort that the project's config chooses."""
    return replace(
        user,
        model=project.merged.model,
        review_model=project.merged.review_model,
        model_reasoning_effort=project.merged.model_reasoning_effort,
    )


def config_in_project(
    user: Config, project: ProjectConfig, may_send: Callable[[Path], bool], *, is_trusted: bool
) -> tuple[Config, list[str]]:
    """Return the Codex config for a thread in the project, and warnings about what was left out.

    Normally only the project's choice of model and effort is used. If the user trusts the project,
    the rest is used too, except for its permissions and environment variables. A config that names
    a file for which `may_send` returns false is never trusted.
    """
    keys: set[str] = set()
    for layer in project.layers:  # A layer is the content of one config file.
        keys.update(layer)
    warnings = [_VARIABLES_WARNING] if _VARIABLES_KEY in keys else []
    keys_needing_trust = sorted(keys - {*ALLOWED_CONFIG_KEYS, *_DENIAL_KEYS, _VARIABLES_KEY})
    if not keys_needing_trust:
        return with_allowed_keys(user, project), warnings

    if not is_trusted:
        names = one_line(", ".join(keys_needing_trust), 200)
        warning = (
            f"These keys in the project's {CONFIG_FILE} were ignored: {names}. If you trust "
            "whoever writes to this checkout, pass --trust-project-config to use them."
        )
        return with_allowed_keys(user, project), [warning, *warnings]

    unsafe_keys = _keys_that_name_hidden_files(project, may_send)
    if unsafe_keys:
        names = one_line(", ".join(unsafe_keys), 200)
        warning = (
            f"The project's {CONFIG_FILE} was ignored except for its model, effort and denied "
            f"paths, because {names} names a file that Codex may not read. Remove that setting."
        )
        return with_allowed_keys(user, project), [warning, *warnings]

    config = replace(
        project.merged,
        default_permissions=user.default_permissions,
        permissions=user.permissions,
        shell_environment_policy=user.shell_environment_policy,
        loads_project_config=True,
    )
    return config, warnings


def _keys_that_name_hidden_files(
    project: ProjectConfig, may_send: Callable[[Path], bool]
) -> list[str]:
    """Return the keys of the project's config whose value is the path of a hidden file.

    Codex would read such a file outside its sandbox. Only absolute paths are checked, since Codex
    makes each path absolute when it reports a config.
    """
    keys = []
    for layer in project.layers:
        for key, value in leaves(layer):
            is_a_file = isinstance(value, str) and os.path.isabs(value) and os.path.isfile(value)
            is_used = key.partition(".")[0] not in _SWITCHED_OFF_KEYS
            if is_a_file and is_used and not may_send(Path(str(value))):
                keys.append(key)
    return keys
