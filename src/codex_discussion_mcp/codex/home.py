"""Codex's own files, where no request tells us what we need to know."""

import base64
import fcntl
import getpass
import json
import os
import plistlib
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.util.paths import named_by
from codex_discussion_mcp.util.system import system
from codex_discussion_mcp.util.wire import MALFORMED, file_text

# Codex's old sandbox cannot deny reads. Codex has deprecated it, and exits or warns on a name
# that it has dropped, so we use this name only to undo a setting that has it.
LEGACY_SANDBOX = "use_legacy_landlock"
_SYSTEM = Path("/etc/codex")


def codex_home() -> Path:
    return named_by("CODEX_HOME", Path.home() / ".codex")


def settings_files(home: Path) -> list[Path]:
    """What a Codex reads once, at its start."""
    names = ("config.toml", "managed_config.toml", "requirements.toml")
    rules = home / "rules"
    configs = (folder / name for folder in (home, _SYSTEM) for name in names)
    return [*configs, home / ".env", home / "environments.toml", rules, *rules.glob("*.rules")]


def project_settings_files(project: Path) -> list[Path]:
    return [folder / ".codex/config.toml" for folder in (project, *project.parents)]


def chooses_legacy_sandbox() -> bool:
    for folder in (codex_home(), _SYSTEM):
        with suppress(OSError, *MALFORMED):
            config = tomllib.loads(file_text((folder / "config.toml").read_bytes(), "strict"))
            return config["features"][LEGACY_SANDBOX] is True
    return False


def managed_denials() -> list[str]:
    """An administrator's `deny_read`. Codex enforces it on commands, but does not report it."""
    patterns = []
    for text in _managed_requirements():
        with suppress(*MALFORMED):
            patterns += tomllib.loads(file_text(text, "strict"))["permissions"]["filesystem"][
                "deny_read"
            ]
    return [os.path.join(_SYSTEM, os.path.expanduser(pattern)) for pattern in patterns]


def _managed_requirements() -> Iterator[bytes]:
    with suppress(OSError):
        yield (_SYSTEM / "requirements.toml").read_bytes()
    folder = system().managed_preferences
    if folder:
        for scope in (Path(folder), Path(folder, getpass.getuser())):
            with suppress(OSError, *MALFORMED):
                values = plistlib.loads((scope / "com.openai.codex.plist").read_bytes())
                yield base64.b64decode(values["requirements_toml_base64"])


def context_windows_in(catalog_file: Path | None) -> dict[str, int]:
    """Each model's window in a catalog of the user's own. `model/list` does not report it."""
    with suppress(OSError, *MALFORMED):
        models = json.loads(catalog_file.read_bytes())["models"] if catalog_file else []
        return {m["slug"]: int(m["context_window"]) for m in models if m.get("context_window")}
    return {}


def is_packaged(program: Path) -> bool:
    """Whether it is the real Codex, in the layout in which OpenAI ships it."""
    return (program.parent.parent / "codex-package.json").exists()


def installation(program: Path) -> Path:
    """The folder with a Codex and its helpers."""
    return program.parent.parent if is_packaged(program) else program.parent


def stored_token(home: Path) -> str | None:
    """The access token of a ChatGPT login that is kept in a file."""
    with suppress(OSError, *MALFORMED):
        return str(json.loads((home / "auth.json").read_bytes())["tokens"]["access_token"])
    return None


def expiry_of(token: str | None) -> float:
    """When a token expires, as a Unix time. Anything but a JWT never does."""
    with suppress(IndexError, *MALFORMED):
        claims = (token or "").split(".")[1]
        return float(json.loads(base64.urlsafe_b64decode(claims + "==="))["exp"])
    return float("inf")


def is_loaded(home: Path, thread_id: str) -> bool:
    """Whether some Codex holds the thread's lock."""
    locks = home / "thread-writer-locks"
    try:
        with (
            (locks / ".coordination.lock").open("rb") as gate,
            (locks / f"{thread_id}.lock").open("rb") as lock,
        ):
            # Codex takes this first too, so it never finds the other one held by our look.
            fcntl.flock(gate, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:  # If it was the gate, we look again soon.
        return True
    except OSError:
        pass
    return False
