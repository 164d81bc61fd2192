"""A throwaway user: a home, a project and a Codex that talks to the scripted model only."""

import os
from pathlib import Path
from typing import Any

import tomli_w

from codex_discussion_mcp.codex.launch import PATH_VARIABLE

_NO_LISTENER = "http://127.0.0.1:9"


class Scratch:
    def __init__(self, root: Path, model_url: str) -> None:
        self.root = root.resolve()
        self.home = self.root / "home"
        self.codex_home = self.home / ".codex"
        self.project = self.root / "project"
        self.codex_home.mkdir(parents=True)
        self.project.mkdir()
        self.setup = ""  # Code that the tests run first in each fork of the command.
        self.defaults: dict[str, Any] = {}  # Further settings that `configure` always writes.
        self._model_url = model_url
        self.env = {
            **{name: os.environ[name] for name in ("PATH", PATH_VARIABLE) if name in os.environ},
            "HOME": str(self.home),
            "CODEX_HOME": str(self.codex_home),
            "HTTPS_PROXY": _NO_LISTENER,  # Whatever else Codex tries stays on loopback too.
            "NO_PROXY": "127.0.0.1",
        }
        self.configure()

    def configure(self, provider: dict[str, Any] | None = None, **settings: Any) -> None:
        """Write Codex's config.toml, with `settings` on top of what keeps it offline."""
        scripted = {"name": "scripted", "base_url": self._model_url, "wire_api": "responses"}
        config = {
            "model_provider": "scripted",
            "check_for_update_on_startup": False,
            "model_providers": {"scripted": scripted | (provider or {})},
            "analytics": {"enabled": False},
            **self.defaults,
            **settings,
            "features": {"plugins": False, "apps": False, **settings.get("features", {})},
        }
        (self.codex_home / "config.toml").write_text(tomli_w.dumps(config), encoding="utf-8")
