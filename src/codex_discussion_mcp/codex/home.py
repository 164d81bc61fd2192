"""Reads Codex's own files, for the facts that no request to Codex can give us.

Most of the files are in Codex's home folder, which is ~/.codex unless CODEX_HOME is set.
"""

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

# The feature that selects Codex's old sandbox, which cannot deny reads. The feature is deprecated,
# and Codex exits or warns when it is told of a feature that it no longer has. We therefore switch
# this one off only if a config file has switched it on.
LEGACY_SANDBOX = "use_legacy_landlock"
_SYSTEM_FOLDER = Path("/etc/codex")


def codex_home() -> Path:
    return named_by("CODEX_HOME", Path.home() / ".codex")


def settings_files(home: Path) -> list[Path]:
    """Return the paths of the settings that Codex reads only once, as it starts."""
    paths = []
    for folder in (home, _SYSTEM_FOLDER):
        for name in ("config.toml", "managed_config.toml", "requirements.toml"):
            paths.append(folder / name)
    rules = home / "rules"
    return [*paths, home / ".env", home / "environments.toml", rules, *rules.glob("*.rules")]


def project_settings_files(project: Path) -> list[Path]:
    """Return each path at which a config file for `project` could be, whether or not it exists."""
    return [folder / ".codex/config.toml" for folder in (project, *project.parents)]


def chooses_legacy_sandbox() -> bool:
    """Return whether the user's config, or else the system's, selects Codex's old sandbox."""
    for folder in (codex_home(), _SYSTEM_FOLDER):
        with suppress(OSError, *MALFORMED):
            content = (folder / "config.toml").read_bytes()
            config = tomllib.loads(file_text(content, "strict"))
            return config["features"][LEGACY_SANDBOX] is True
    return False


def managed_denials() -> list[str]:
    """Return an administrator's `deny_read` patterns, as absolute paths.

    Codex enforces them on commands, but does not report them.
    """
    patterns = []
    for content in _managed_requirements():
        with suppress(*MALFORMED):
            requirements = tomllib.loads(file_text(content, "strict"))
            patterns += requirements["permissions"]["filesystem"]["deny_read"]
    return [os.path.join(_SYSTEM_FOLDER, os.path.expanduser(pattern)) for pattern in patterns]


def _managed_requirements() -> Iterator[bytes]:
    """Yield the TOML of the system's requirements, and of those from macOS device management."""
    with suppress(OSError):
        yield (_SYSTEM_FOLDER / "requirements.toml").read_bytes()
    folder = system().managed_preferences
    if folder:
        for scope in (Path(folder), Path(folder, getpass.getuser())):
            with suppress(OSError, *MALFORMED):
                values = plistlib.loads((scope / "com.openai.codex.plist").read_bytes())
                yield base64.b64decode(values["requirements_toml_base64"])


def context_windows_in(catalog_file: Path | None) -> dict[str, int]:
    """Return each model's context window in tokens, from the user's own catalog of models.

    Codex's `model/list` does not report the windows.
    """
    if not catalog_file:
        return {}
    with suppress(OSError, *MALFORMED):
        windows = {}
        for model in json.loads(catalog_file.read_bytes())["models"]:
            if model.get("context_window"):
                windows[model["slug"]] = int(model["context_window"])
        return windows
    return {}


def is_packaged(program: Path) -> bool:
    """Return whether `program` is the real Codex, in the folder layout that OpenAI ships."""
    return (program.parent.parent / "codex-package.json").exists()


def installation(program: Path) -> Path:
    """Return the folder that holds a Codex program and the tools that come with it."""
    return program.parent.parent if is_packaged(program) else program.parent


def stored_token(home: Path) -> str | None:
    """Return the access token of the ChatGPT login in auth.json, or None if there is none."""
    with suppress(OSError, *MALFORMED):
        auth = json.loads((home / "auth.json").read_bytes())
        return str(auth["tokens"]["access_token"])
    return None


def expiry_of(token: str | None) -> float:
    """Return when a token expires, as a Unix time. Return infinity if it is not a JWT."""
    with suppress(IndexError, *MALFORMED):
        payload = (token or "").split(".")[1]
        # A JWT leaves out base64's padding. Python requires padding, and ignores any excess.
        claims = json.loads(base64.urlsafe_b64decode(payload + "==="))
        return float(claims["exp"])
    return float("inf")


def is_loaded(home: Path, thread_id: str) -> bool:
    """Return whether some Codex process has the thread loaded, and so holds its lock."""
    locks = home / "thread-writer-locks"
    try:
        with (
            (locks / ".coordination.lock").open("rb") as coordination_lock,
            (locks / f"{thread_id}.lock").open("rb") as thread_lock,
        ):
            # Codex also takes the coordination lock first. Without it, Codex could find the
            # thread's lock held by this check, and take the thread for busy.
            fcntl.flock(coordination_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(thread_lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        # The answer may be wrong if only the coordination lock was held. Callers ask again soon.
        return True
    except OSError:
        pass
    return False
