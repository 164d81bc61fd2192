"""The settings that keep every thread read-only, and the check that Codex has applied them.

Each thread gets a permission profile, which is Codex's named set of rules for its sandbox. We do
not use the simpler `sandbox: "read-only"`. A command that matches one of the user's saved "allow"
rules can write files in spite of that setting, and the setting would replace our profile.

Codex keeps such a command in the sandbox only if the profile denies at least one read
(openai/codex#23943). Our profiles always deny auth.json.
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

# The further settings of a thread that may run no command.
_NO_COMMANDS = {
    "features.shell_tool": False,
    "features.view_image": False,
    "skills.include_instructions": False,
}
_GLOB_CHARACTER = re.compile(r"[][*?{}]")  # Matches any one of ] [ * ? { and }.


def _profile_name() -> str:
    """Return a random name, since Codex would merge a user's profile of the same name into ours."""
    return f"discussion-{secrets.token_hex(12)}"


@dataclass(frozen=True)
class Permissions:
    """The files that commands may read or write, and the only environment variables they get."""

    filesystem: Mapping[str, str]  # Maps each path to "read", "write" or "deny".
    variables: Mapping[str, str]
    writable: Path | None = None  # The one folder in which commands may write, if any.

    def as_profile(self) -> Json:
        """Return the file rules as a permission profile for Codex's config."""
        # Codex takes a path such as "app [2]" for a glob, and refuses to grant it. The only way to
        # make such a path readable is to name it as a workspace root.
        roots = []
        for path, access in self.filesystem.items():
            if access == "read" and _GLOB_CHARACTER.search(path):
                roots.append(path)
        if not roots:
            return {"filesystem": dict(self.filesystem)}
        filesystem = {path: access for path, access in self.filesystem.items() if path not in roots}
        filesystem[":workspace_roots"] = "read"
        return {"filesystem": filesystem, "workspace_roots": dict.fromkeys(roots, True)}

    @contextmanager
    def as_arguments(self, inner_variables: Mapping[str, str]) -> Iterator[list[str]]:
        """Yield the arguments that make Codex run a command under these permissions.

        Append the command to the arguments, and run it within the block. `inner_variables` are set
        only inside the sandbox, through a temporary config file. The caller must put the rest of
        `self.variables` into the environment of the `codex sandbox` process.
        """
        profile = _profile_name()
        policy = environment_policy(self.variables)
        policy |= {"inherit": "all", "set": inner_variables, "ignore_default_excludes": True}
        features = {LEGACY_SANDBOX: False} if chooses_legacy_sandbox() else {}
        cwd = self.writable or Path("/")
        settings = {
            "features": features,
            "projects": without_project_config(cwd),
            "permissions": {profile: self.as_profile()},
            "shell_environment_policy": policy,
        }
        with config_layer(settings) as layer:
            arguments = ["sandbox", "--profile", layer, "-P", profile, "--include-managed-config"]
            yield [*arguments, "-C", str(cwd), "--"]


@dataclass(frozen=True)
class Isolation:
    """All that decides what one thread may do, and what instructions and tools it gets."""

    config: Config
    managed: Managed
    mode: Mode
    instructions: str
    custom: ThreadOverrides
    permissions: Permissions | None  # None if Codex may run no command.
    web_search: bool = True
    tools: Sequence[Json] = ()  # The specifications of the tools that this server answers.
    skills_off: Sequence[str] = ()  # The paths of the skills to disable.
    profile: str = field(default_factory=_profile_name)  # The name of our permission profile.

    def thread_settings(self, cwd: Path) -> Json:
        """Return the parameters for a thread's start, resume or fork.

        Codex stores few of them with the thread, so all are sent each time.
        """
        # A thread that may run no command still gets a profile, which denies every path.
        # SHLVL is the one variable that `privacy/environment.py` always sets.
        permissions = self.permissions or Permissions({":root": "deny"}, {"SHLVL": "2"})
        overrides = {
            "default_permissions": self.profile,
            "permissions": {self.profile: permissions.as_profile()},
            "shell_environment_policy": environment_policy(permissions.variables),
            "allow_login_shell": False,
            "project_doc_max_bytes": 0,  # This server finds and sends AGENTS.md itself.
            # Each server is disabled by name, since Codex merges tables and an empty one would
            # change nothing. A dotted key would not work, since a name may itself contain dots.
            "mcp_servers": {name: {"enabled": False} for name in self.config.mcp_servers or {}},
            "notify": [],
            "agents.enabled": False,
        }
        for feature in FEATURES_OFF:
            overrides[f"features.{feature}"] = False
        if not self.config.loads_project_config:
            overrides["projects"] = without_project_config(cwd)
        if (self.config.features or {}).get(LEGACY_SANDBOX):
            overrides[f"features.{LEGACY_SANDBOX}"] = False
        if not self.permissions:
            overrides |= _NO_COMMANDS
        if self.skills_off:
            # Codex does not merge lists, so ours must repeat the user's own entries.
            users_entries = (self.config.skills or {}).get("config") or []
            our_entries = [{"path": path, "enabled": False} for path in self.skills_off]
            overrides["skills.config"] = [*users_entries, *our_entries]
        if not self.web_search:
            overrides["web_search"] = "disabled"
        if self.custom.is_reviewer:
            overrides |= preamble.FOR_A_REVIEWER
        if self.custom.is_shared:
            # Shared threads belong to hooks. Codex would retry an unreachable provider without
            # end, while the hook blocks the user's agent and nobody is there to cancel it.
            overrides["features.unbounded_connection_retries"] = False
        # Our overrides are exempt from the masking of secrets, since Codex needs their paths and
        # variables unchanged. A variable holds a secret only if the user's `pass_env` names it.
        unmasked = {key: Unmasked(value) for key, value in overrides.items()}
        params: Json = {
            "config": preamble.FOR_EVERY_THREAD | self.custom.config | unmasked,
            "baseInstructions": self.custom.base_instructions,
            # Without this, a fork would keep the provider of the thread that it was forked from.
            "modelProvider": Unmasked(self.config.provider),
            "approvalPolicy": "never",
            "approvalsReviewer": "user",
            "developerInstructions": self.instructions,
            "threadSource": self.mode.value,
        }
        if self.tools:
            params["dynamicTools"] = self.tools
        return params

    def verify(self, opened: Json) -> None:
        """Raise ISOLATION_FAILED unless Codex has applied our permission profile to a thread.

        `opened` is Codex's answer to the thread's start, resume or fork.
        """
        if self.permissions:
            require_own_sandbox(self.managed)
        if self._is_applied(opened):
            return
        names = self.managed.permission_settings()
        if names:
            raise _isolation_error(
                f"Codex's managed setting {', '.join(names)} overrides this server's read-only "
                "permissions"
            )
        keys = ("sandbox", "activePermissionProfile", "approvalPolicy", "approvalsReviewer")
        reported = {key: opened.get(key) for key in keys}
        raise DiscussionError(
            "ISOLATION_FAILED",
            "Codex did not take our profile of read-only permissions, so nothing ran. Update "
            f"Codex. It reported {reported}.",
        )

    def _is_applied(self, opened: Json) -> bool:
        active_profile = opened.get("activePermissionProfile") or {}
        if active_profile.get("id") != self.profile:
            return False
        sandbox = opened.get("sandbox") or {}
        for key, expected in self._expected_sandbox().items():
            if sandbox.get(key) != expected:
                return False
        # Another approval policy is safe as long as the reviewer is "user". Codex then sends its
        # requests for approval to this client, which declines them all.
        return opened.get("approvalPolicy") == "never" or opened.get("approvalsReviewer") == "user"

    def _expected_sandbox(self) -> Json:
        """Return the `sandbox` fields that Codex reports for a thread under our profile."""
        if self.permissions and self.permissions.writable:
            return {
                "type": "workspaceWrite",
                "networkAccess": False,
                "writableRoots": [str(self.permissions.writable)],
                "excludeSlashTmp": True,
                "excludeTmpdirEnvVar": True,
            }
        return {"type": "readOnly", "networkAccess": False}


def require_own_sandbox(managed: Managed) -> None:
    """Raise ISOLATION_FAILED if an administrator's setting would defeat our permission profile.

    The settings must be checked beforehand, because `codex sandbox` would not report them.
    """
    if managed.requirements.get("allowedPermissionProfiles"):
        raise _isolation_error(
            "Codex's managed setting allowed_permission_profiles forbids this server's read-only "
            "permissions"
        )
    if managed.opens_network():
        raise _isolation_error(
            "Codex's managed setting experimental_network lets commands use the network",
            "Use --no-commands, or ask your administrator to change it.",
        )


def environment_policy(variables: Mapping[str, str]) -> Json:
    """Return a `shell_environment_policy` that gives commands these variables and no others.

    Codex merges the user's own `set` table into ours. `include_only` removes those variables again.
    """
    return {"inherit": "none", "set": variables, "include_only": list(variables)}


def _isolation_error(
    cause: str, advice: str = "Ask your administrator to change it."
) -> DiscussionError:
    message = f"{cause}, so nothing ran. {advice}"
    return DiscussionError("ISOLATION_FAILED", message)
