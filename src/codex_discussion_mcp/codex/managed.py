"""What an administrator has set that our own settings cannot override."""

from collections.abc import Iterator
from dataclasses import dataclass

from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.wire import Json

FEATURES_OFF = (
    *("plugins", "apps", "hooks", "goals", "memories", "image_generation"),
    *("multi_agent_v2", "agent_message_board"),  # These override `agents.enabled`.
    *("request_permissions_tool", "exec_permission_approvals", "skill_mcp_dependency_install"),
    "shell_snapshot",  # It would bring back what the user's shell files export.
    "use_legacy_landlock",  # That sandbox cannot deny reads.
)
_OPENINGS = (
    *("allowedDomains", "reviewDomains", "allowUnixSockets", "allowLocalBinding"),
    "dangerouslyAllowAllUnixSockets",
)


@dataclass(frozen=True)
class Managed:
    requirements: Json
    config: Config

    def opens_network(self) -> bool:
        """Codex then runs commands through a proxy, and still reports no network access."""
        network = self.requirements.get("network") or {}
        return network.get("enabled") is not False and any(map(network.get, _OPENINGS))

    def permission_settings(self) -> list[str]:
        """Those that can replace our profile, or approve a command in our place."""
        required = {
            "allowedPermissionProfiles": "allowed_permission_profiles",
            "defaultPermissions": "default_permissions",
            "allowedApprovalsReviewers": "allowed_approvals_reviewers",
        }
        names = [name for key, name in required.items() if self.requirements.get(key)]
        tables = ("default_permissions", "permissions", "sandbox_mode", "approvals_reviewer")
        return names + [key for key in self.config.overriding if key.split(".")[0] in tables]

    def warnings(self) -> list[str]:
        if not (names := ", ".join(dict.fromkeys(self._forced()))):
            return []
        return [f"A managed setting keeps these on, outside our isolation: {names}."]

    def _forced(self) -> Iterator[str]:
        features = self.requirements.get("featureRequirements") or {}
        yield from (f"features.{name}" for name in FEATURES_OFF if features.get(name))
        if any(isinstance(v, list) and v for v in (self.requirements.get("hooks") or {}).values()):
            yield "hooks"
        for key, value in self.config.overriding.items():
            match key.split("."):
                case ["notify" | "hooks" as name, *_] if value:
                    yield name
                case ["mcp_servers", *_, "enabled"] | ["agents", "enabled"] if value:
                    yield key.removesuffix(".enabled")
                case ["features", name, *_] if value and name in FEATURES_OFF:
                    yield f"features.{name}"
                case ["web_search"] if value != "disabled":
                    yield key
                case ["shell_environment_policy", *_]:
                    yield "shell_environment_policy"
