"""Builds, reads and edits the `sandbox` parameter of a request to Codex's executor. No I/O."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from codex_discussion_mcp.privacy.patterns import WILDCARD
from codex_discussion_mcp.util.wire import Json


def sandbox_of(filesystem: Mapping[str, str], cwd: Path) -> Json:
    """Return the sandbox for a profile's `filesystem` table (see `privacy/profile.py`)."""
    entries = []
    for key, access in filesystem.items():
        location: Json
        if key.startswith(":"):
            location = {"type": "special", "value": {"kind": key.removeprefix(":")}}
        elif access == "deny" and WILDCARD.search(key):
            location = {"type": "glob_pattern", "pattern": key}
        else:
            location = {"type": "path", "path": Path(key).as_uri()}
        entries.append({"path": location, "access": access})
    file_system = {"type": "restricted", "entries": entries}
    return {
        "permissions": {"type": "managed", "file_system": file_system, "network": "restricted"},
        "cwd": cwd.as_uri(),
        "windowsSandboxLevel": "disabled",
    }


def restricts_files(sandbox: object) -> bool:
    """Return whether a request's `sandbox` parameter has Codex restrict access to files."""
    match sandbox:
        case {"permissions": {"type": "managed", "file_system": {"type": "restricted"}}}:
            return True
    return False


def add_denials(sandbox: Json, paths: Sequence[Path]) -> None:
    """Edit a request's sandbox so that it denies these paths too.

    Existing entries at or below the paths are removed, because the sandbox cannot hide both a
    folder and a path inside it.
    """
    if not paths:
        return
    file_system = sandbox["permissions"]["file_system"]
    entries = []
    for entry in file_system["entries"]:
        path = _path_of_entry(entry)
        if path and any(map(path.is_relative_to, paths)):
            continue
        entries.append(entry)
    for path in paths:
        entries.append({"path": {"type": "path", "path": path.as_uri()}, "access": "deny"})
    file_system["entries"] = entries


def paths_with_access(sandbox: Json, access: str) -> list[Path]:
    """Return the paths that a sandbox gives this access to: "read", "write" or "deny"."""
    entries = sandbox["permissions"]["file_system"]["entries"]
    paths = [_path_of_entry(entry) for entry in entries if entry["access"] == access]
    return [path for path in paths if path]


def _path_of_entry(entry: Json) -> Path | None:
    """Return a sandbox entry's path, or None if it has a glob or a special name such as `:root`."""
    location = entry["path"]
    if location["type"] != "path":
        return None
    return path_of(location["path"])


def path_of(uri: str) -> Path:
    """Convert a `file:` URI to a normalised path."""
    path = os.fsdecode(unquote_to_bytes(urlsplit(uri).path))
    return Path(os.path.normpath(path))
