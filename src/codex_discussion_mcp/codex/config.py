"""The user's configuration of Codex, as Codex reports it."""

from typing import Any

from pydantic import Field

from codex_discussion_mcp.codex.values import Value
from codex_discussion_mcp.wire import Json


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
    mcp_servers: dict[str, object] | None = None
    # By dotted key: managed values that beat a thread's own.
    overriding: dict[str, object] = Field(default_factory=dict)

    @property
    def provider(self) -> str:
        return self.model_provider or "openai"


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
