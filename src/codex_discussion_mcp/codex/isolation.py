"""The settings under which every thread runs, and the check that Codex took them.

Codex's `sandbox: "read-only"` is not used: a saved "allow" rule writes through it, and it
replaces the profile below. An allowed command stays in the sandbox only while the profile
denies at least one read, which auth.json always is.
"""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.managed import FEATURES_OFF, Managed
from codex_discussion_mcp.codex.values import Mode
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.wire import Json

_NO_COMMANDS = {
    "features.shell_tool": False,
    "features.view_image": False,
    "skills.include_instructions": False,
}


@dataclass(frozen=True)
class Sandbox:
    """What commands may touch, and the only variables that they get."""

    filesystem: Mapping[str, str]
    variables: Mapping[str, str]


@dataclass(frozen=True)
class Isolation:
    config: Config
    managed: Managed
    mode: Mode
    instructions: str
    sandbox: Sandbox | None  # None if Codex may run no command.
    web_search: bool = True
    tools: Sequence[Json] = ()
    skills_off: Sequence[str] = ()
    # Unguessable, because tables merge: a user's profile of the same name could add write access.
    profile: str = field(default_factory=lambda: f"discussion-{secrets.token_hex(12)}")

    def thread_settings(self) -> Json:
        """For every start, resume and fork: Codex remembers only the source and the tools."""
        sandbox = self.sandbox or Sandbox({":root": "deny"}, {"SHLVL": "2"})
        overrides = {
            "default_permissions": self.profile,
            "permissions": {self.profile: {"filesystem": sandbox.filesystem}},
            "shell_environment_policy": environment_policy(sandbox.variables),
            "allow_login_shell": False,
            "project_doc_max_bytes": 0,  # We find AGENTS.md ourselves.
            # By name, since an empty table merges into nothing. Nested, since names may hold dots.
            "mcp_servers": {name: {"enabled": False} for name in self.config.mcp_servers or {}},
            "notify": [],
            "agents.enabled": False,
            **{f"features.{feature}": False for feature in FEATURES_OFF},
        }
        if not self.sandbox:
            skills = [{"path": path, "enabled": False} for path in self.skills_off]
            overrides |= _NO_COMMANDS | {"skills.config": skills}
        if not self.web_search:
            overrides["web_search"] = "disabled"
        return {
            "config": overrides,
            "modelProvider": self.config.provider,  # Or a fork would keep its source's.
            "approvalPolicy": "never",
            "approvalsReviewer": "user",
            "developerInstructions": self.instructions,
            "threadSource": self.mode.value,
            **({"dynamicTools": self.tools} if self.tools else {}),
        }

    def verify(self, opened: Json) -> None:
        """Any approval policy will do while the requests come to us, since we decline them all."""
        if self.sandbox:
            require_no_network(self.managed)
        match opened:
            case {
                "activePermissionProfile": {"id": self.profile},
                "sandbox": {"type": "readOnly", "networkAccess": False},
            } if (
                opened.get("approvalPolicy") == "never" or opened.get("approvalsReviewer") == "user"
            ):
                return
        if names := self.managed.permission_settings():
            raise _failed(f"The managed setting {', '.join(names)} overrides our read-only profile")
        keys = ("sandbox", "activePermissionProfile", "approvalPolicy", "approvalsReviewer")
        raise DiscussionError(
            "ISOLATION_FAILED",
            "Codex did not take our read-only profile, so nothing ran. It reported "
            f"{ {key: opened.get(key) for key in keys} }. Update Codex.",
        )


def require_no_network(managed: Managed) -> None:
    if managed.opens_network():
        raise _failed("The managed setting experimental_network lets commands use the network")


def environment_policy(variables: Mapping[str, str]) -> Json:
    """`include_only` removes what the user's own `set` merges in."""
    return {"inherit": "none", "set": variables, "include_only": list(variables)}


def _failed(cause: str) -> DiscussionError:
    message = f"{cause}, so nothing ran. Ask your administrator to change it."
    return DiscussionError("ISOLATION_FAILED", message)
