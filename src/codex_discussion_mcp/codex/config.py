"""The user's configuration of Codex, as Codex reports it."""

from collections.abc import Iterator
from typing import Any

from codex_discussion_mcp.codex.values import Value
from codex_discussion_mcp.wire import Json

_SPECIAL_PATHS = {
    ":workspace_roots": ".",
    ":project_roots": ".",
    ":root": "/",
    ":slash_tmp": "/tmp",
}


class Config(Value):
    """The user's and the project's settings, merged."""

    model: str | None = None
    review_model: str | None = None
    model_reasoning_effort: str | None = None
    model_provider: str | None = None
    openai_base_url: str | None = None
    chatgpt_base_url: str | None = None
    developer_instructions: str | None = None
    cli_auth_credentials_store: str | None = None
    default_permissions: str | None = None
    permissions: dict[str, Any] | None = None
    shell_environment_policy: Json | None = None
    project_root_markers: list[str] | None = None
    project_doc_fallback_filenames: list[str] | None = None
    project_doc_max_bytes: int | None = None
    projects: dict[str, Json] | None = None
    mcp_servers: dict[str, object] | None = None
    # By dotted key: managed values that beat a thread's own.
    overriding: dict[str, object] = {}

    @property
    def provider(self) -> str:
        return self.model_provider or "openai"

    @property
    def other_models(self) -> list[str]:
        """The models that it names beside the default."""
        return [self.review_model] if self.review_model else []

    @property
    def is_openais_own(self) -> bool:
        """And not a gateway that stands in for it."""
        own = ("https://api.openai.com/", self.chatgpt_base_url or "https://chatgpt.com/")
        return self.provider == "openai" and (self.openai_base_url or own[0]).startswith(own)

    def denials(self) -> Iterator[str]:
        """Of the user's own permission profile, and those that it extends."""
        profiles, name = dict(self.permissions or {}), self.default_permissions
        while profile := profiles.pop(name or "", None):
            name = profile.get("extends")
            for key, access in (profile.get("filesystem") or {}).items():
                base = _SPECIAL_PATHS.get(key, key)
                for rest, each in access.items() if isinstance(access, dict) else [(".", access)]:
                    if each in ("deny", "none") and not base.startswith(":"):
                        yield base if rest == "." else f"{base}/{rest}"


def parse_config(read: Json) -> Config:
    layers = {key: origin["name"]["type"] for key, origin in read.get("origins", {}).items()}
    overriding = {
        key: value
        for key, value in _leaves(read["config"])
        if layers.get(key, "").startswith("legacyManaged")
    }
    return Config.model_validate(read["config"] | {"overriding": overriding})


def _leaves(value: Any, key: str = "") -> list[tuple[str, object]]:
    if not isinstance(value, dict | list):
        return [(key[1:], value)]
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    return [leaf for name, inner in entries for leaf in _leaves(inner, f"{key}.{name}")]
