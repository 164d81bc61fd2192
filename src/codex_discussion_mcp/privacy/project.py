"""What a project's own files may say. Anyone may have written them, so this is a list of what is
allowed: a key that is not named here has no effect, also one that a later Codex adds.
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

ALLOWED_POLICY_KEYS = ("deny_read", SKIP, LANGUAGE, TEST_COMMAND)  # And whatever narrows.
ALLOWED_CONFIG_KEYS = ("model", "review_model", "model_reasoning_effort")
_DENIAL_KEYS = ("default_permissions", "permissions")
# Codex starts its sandbox with a command's variables, so these would act outside it.
_VARIABLES_KEY = "shell_environment_policy"
_SWITCHED_OFF_KEYS = ("mcp_servers", "hooks", "notify", _VARIABLES_KEY)
_NO_VARIABLES = (
    f"Left out of the project's {CONFIG_FILE}: {_VARIABLES_KEY}. To give commands a variable, "
    "export it in your shell and name it with --pass-env."
)
_VARIABLE = re.compile(r"\$(\w+)|\$\{([^}]*)\}", re.ASCII)


@dataclass(frozen=True)
class ProjectFiles:
    """Reads a project's policy files, and the denials in its Codex config, as policy lines."""

    root: Path
    project: Path
    codex_home: Path
    user_config: Config
    is_visible: Callable[[str], bool]  # Whether commands get the variable with this name.

    def paths(self) -> list[Path]:
        """Where such files may lie in this checkout, from its root down."""
        paths = []
        for folder in reversed([self.project, *self.project.parents]):
            if folder.is_relative_to(self.root):
                paths.append(folder / POLICY_FILE)
                if os.path.realpath(folder / ".codex") != os.path.realpath(self.codex_home):
                    paths.append(folder / CONFIG_FILE)
        return paths

    def lines_on_disk(self) -> Iterator[Line]:
        outer = [checkout / POLICY_FILE for checkout in parent_checkouts(self.root)]
        for path in [*outer, *self.paths()]:
            yield from self.lines(path)

    def lines(self, path: Path, content: bytes | None = None) -> list[Line]:
        """One file's lines. `content` takes the place of what is on disk."""
        if path.name == POLICY_FILE:
            lines = _narrowing_lines(path, content)
        else:
            lines = self._denials_in_config(path, content)
        for line in lines:
            if line.key == "deny_read":
                self._require_visible_variables(path, str(line.value))
        return lines

    def _denials_in_config(self, path: Path, content: bytes | None) -> list[Line]:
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
            return []  # Codex itself reports a broken config, where it would load it.

    def _require_visible_variables(self, path: Path, pattern: str) -> None:
        """The model is told the denied paths, and with them each variable that one names."""
        for match in _VARIABLE.finditer(pattern):
            name = match[1] or match[2]
            if not self.is_visible(name):
                raise invalid_policy(
                    path,
                    f"it names the variable {one_line(name, 100)}, which Codex may not see. "
                    "If its value may go to the provider, give it with --pass-env",
                )


def _narrowing_lines(path: Path, content: bytes | None) -> list[Line]:
    values = read_file(path, content)
    for key, value in values.items():
        narrows = (key in SWITCHES and not value) or (key == "read_scope" and value != "disk")
        if not (narrows or key in ALLOWED_POLICY_KEYS):
            cure = f"Set it in {user_policy_file()}"
            raise invalid_policy(path, f"{key}: a project can only narrow. {cure}")
    return list(lines_of(values, str(path), path.parent))


def with_allowed_keys(user: Config, project: ProjectConfig) -> Config:
    """The user's config, with the model and effort that the project's config chooses."""
    return replace(
        user,
        model=project.merged.model,
        review_model=project.merged.review_model,
        model_reasoning_effort=project.merged.model_reasoning_effort,
    )


def config_in_project(
    user: Config, project: ProjectConfig, may_send: Callable[[Path], bool], *, is_trusted: bool
) -> tuple[Config, list[str]]:
    """The config for a thread in the project, and warnings about what was left out of it."""
    keys = {key for layer in project.layers for key in layer}
    warnings = [_NO_VARIABLES] if _VARIABLES_KEY in keys else []
    left_out = sorted(keys - {*ALLOWED_CONFIG_KEYS, *_DENIAL_KEYS, _VARIABLES_KEY})
    if not left_out:
        return with_allowed_keys(user, project), warnings
    if not is_trusted:
        names = one_line(", ".join(left_out), 200)
        return with_allowed_keys(user, project), [
            f"Left out of the project's {CONFIG_FILE}: {names}. If you trust whoever writes to "
            "this checkout, --trust-project-config brings that back.",
            *warnings,
        ]
    hidden = _keys_that_name_hidden_files(project, may_send)
    if hidden:
        return with_allowed_keys(user, project), [
            f"Of the project's {CONFIG_FILE} only the model, effort and denials count, because "
            f"{one_line(', '.join(hidden), 200)} names a hidden file.",
            *warnings,
        ]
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
    """The keys of the project's config whose value is the path of a hidden file.

    Codex reads such files outside its sandbox. It reports each path as an absolute one.
    """
    keys = []
    for layer in project.layers:
        for key, value in leaves(layer):
            is_a_file = isinstance(value, str) and os.path.isabs(value) and os.path.isfile(value)
            is_used = key.partition(".")[0] not in _SWITCHED_OFF_KEYS
            if is_a_file and is_used and not may_send(Path(str(value))):
                keys.append(key)
    return keys
