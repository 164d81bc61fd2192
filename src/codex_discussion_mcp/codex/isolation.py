"""The settings under which every thread runs, and the check that Codex took them.

Codex's `sandbox: "read-only"` is not used: a saved "allow" rule writes through it, and it
replaces the profile below. An allowed command stays in the sandbox only while the profile
denies at least one read, which auth.json always is.
"""

import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from codex_discussion_mcp.codex import preamble
from codex_discussion_mcp.codex.config import (
    FEATURES_OFF,
    Config,
    Managed,
    without_project_config,
)
from codex_discussion_mcp.codex.home import LEGACY_SANDBOX, chooses_legacy_sandbox
from codex_discussion_mcp.codex.layers import config_layer
from codex_discussion_mcp.codex.rpc import Unmasked
from codex_discussion_mcp.codex.values import Mode, ThreadOverrides
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.wire import Json

_NO_COMMANDS = {
    "features.shell_tool": False,
    "features.view_image": False,
    "skills.include_instructions": False,
}


def _profile_name() -> str:
    """A name that nobody can guess: a user's profile of the same name would merge into ours."""
    return f"discussion-{secrets.token_hex(12)}"


@dataclass(frozen=True)
class Permissions:
    """What commands may touch, and the only variables that they get."""

    filesystem: Mapping[str, str]
    variables: Mapping[str, str]
    writable: Path | None = None

    def as_profile(self) -> Json:
        """Codex takes "app [2]" for a glob and refuses to grant it, except as a workspace root."""
        roots = [
            path
            for path, access in self.filesystem.items()
            if access == "read" and re.search(r"[][*?{}]", path)
        ]
        if not roots:
            return {"filesystem": dict(self.filesystem)}
        filesystem = {path: access for path, access in self.filesystem.items() if path not in roots}
        filesystem[":workspace_roots"] = "read"
        return {"filesystem": filesystem, "workspace_roots": dict.fromkeys(roots, True)}

    @contextmanager
    def as_arguments(self, in_clear: Mapping[str, str]) -> Iterator[list[str]]:
        """The arguments of `codex sandbox`. Variables not `in_clear` must be in its environment."""
        profile = _profile_name()
        policy = environment_policy(self.variables) | {"inherit": "all", "set": in_clear}
        settings = {
            "features": {LEGACY_SANDBOX: False} if chooses_legacy_sandbox() else {},
            "projects": without_project_config(self.writable or Path("/")),
            "permissions": {profile: self.as_profile()},
            "shell_environment_policy": policy | {"ignore_default_excludes": True},
        }
        with config_layer(settings) as layer:
            yield [
                *("sandbox", "--profile", layer, "-P", profile, "--include-managed-config"),
                *("-C", str(self.writable or "/"), "--"),
            ]


@dataclass(frozen=True)
class Isolation:
    config: Config
    managed: Managed
    mode: Mode
    instructions: str
    custom: ThreadOverrides
    permissions: Permissions | None  # None if Codex may run no command.
    web_search: bool = True
    tools: Sequence[Json] = ()
    skills_off: Sequence[str] = ()
    profile: str = field(default_factory=_profile_name)

    def thread_settings(self, cwd: Path) -> Json:
        """The parameters of every start, resume and fork. Codex remembers few of them."""
        permissions = self.permissions or Permissions({":root": "deny"}, {"SHLVL": "2"})
        overrides = {
            "default_permissions": self.profile,
            "permissions": {self.profile: permissions.as_profile()},
            "shell_environment_policy": environment_policy(permissions.variables),
            "allow_login_shell": False,
            "project_doc_max_bytes": 0,  # We find AGENTS.md ourselves.
            # By name, since an empty table merges into nothing. Nested, since names may hold dots.
            "mcp_servers": {name: {"enabled": False} for name in self.config.mcp_servers or {}},
            "notify": [],
            "agents.enabled": False,
            **{f"features.{feature}": False for feature in FEATURES_OFF},
        }
        if not self.config.loads_project_config:
            overrides["projects"] = without_project_config(cwd)
        if (self.config.features or {}).get(LEGACY_SANDBOX):
            overrides[f"features.{LEGACY_SANDBOX}"] = False
        if not self.permissions:
            overrides |= _NO_COMMANDS
        if self.skills_off:
            # Our list replaces the user's own, so it must repeat that.
            users = (self.config.skills or {}).get("config") or []
            ours = [{"path": path, "enabled": False} for path in self.skills_off]
            overrides["skills.config"] = [*users, *ours]
        if not self.web_search:
            overrides["web_search"] = "disabled"
        if self.custom.is_reviewer:
            overrides |= preamble.FOR_A_REVIEWER
        if self.custom.is_shared:  # A hook holds the agent up, and nobody is there to cancel it.
            overrides["features.unbounded_connection_retries"] = False
        # Ours have paths, and variables that have a key only if `pass_env` names them.
        unmasked = {key: Unmasked(value) for key, value in overrides.items()}
        return {
            "config": preamble.FOR_EVERY_THREAD | self.custom.config | unmasked,
            "baseInstructions": self.custom.base_instructions,
            "modelProvider": Unmasked(self.config.provider),  # Or a fork would keep its source's.
            "approvalPolicy": "never",
            "approvalsReviewer": "user",
            "developerInstructions": self.instructions,
            "threadSource": self.mode.value,
            **({"dynamicTools": self.tools} if self.tools else {}),
        }

    def verify(self, opened: Json) -> None:
        """Raises unless Codex took our profile. Approvals may come to us, who decline them."""
        if self.permissions:
            require_own_sandbox(self.managed)
        writable = (
            [str(self.permissions.writable)]
            if self.permissions and self.permissions.writable
            else []
        )
        expected: Json = {"type": "readOnly", "networkAccess": False}
        if writable:
            expected |= {"type": "workspaceWrite", "writableRoots": writable}
            expected |= {"excludeSlashTmp": True, "excludeTmpdirEnvVar": True}
        if (
            (opened.get("activePermissionProfile") or {}).get("id") == self.profile
            and all((opened.get("sandbox") or {}).get(key) == expected[key] for key in expected)
            and (
                opened.get("approvalPolicy") == "never" or opened.get("approvalsReviewer") == "user"
            )
        ):
            return
        names = self.managed.permission_settings()
        if names:
            raise _failed(f"The managed setting {', '.join(names)} overrides our read-only profile")
        keys = ("sandbox", "activePermissionProfile", "approvalPolicy", "approvalsReviewer")
        raise DiscussionError(
            "ISOLATION_FAILED",
            "Codex did not take our read-only profile, so nothing ran. It reported "
            f"{ {key: opened.get(key) for key in keys} }. Update Codex.",
        )


def require_own_sandbox(managed: Managed) -> None:
    """Refuses managed settings that defeat our profile. `codex sandbox` would not report them."""
    if managed.requirements.get("allowedPermissionProfiles"):
        raise _failed("The managed setting allowed_permission_profiles rules out our profile")
    if managed.opens_network():
        raise _failed(
            "The managed setting experimental_network lets commands use the network",
            "Use --no-commands, or ask your administrator to change it.",
        )


def environment_policy(variables: Mapping[str, str]) -> Json:
    """Gives commands these variables alone. `include_only` drops the user's own `set`."""
    return {"inherit": "none", "set": variables, "include_only": list(variables)}


def _failed(cause: str, advice: str = "Ask your administrator to change it.") -> DiscussionError:
    message = f"{cause}, so nothing ran. {advice}"
    return DiscussionError("ISOLATION_FAILED", message)
