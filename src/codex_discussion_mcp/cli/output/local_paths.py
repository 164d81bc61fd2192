"""Takes this machine's paths out of a text that is meant for other people."""

import os
import re
import tempfile
from pathlib import Path

from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.sandbox.copies import without_copies

_SYSTEM = {"bin", "dev", "etc", "lib", "proc", "sbin", "sys", "usr"}  # The same for everybody.
_START = r"(?:(?<![\w./~-])|(?<=file://))"
_REST = r"""[^\s"'`<>|:;,()\[\]]*"""
_PATH = re.compile(rf"{_START}~?/[\w.]{_REST}")


def without_local_paths(text: str, project: Path) -> str:
    """A path in the repository becomes relative to the project. Any other keeps its last name."""
    root = root_of(project) or project
    text = without_copies(without_copies(text, "project", str(root)), "tmp", "$TMPDIR")
    # By their own names first, which may have spaces.
    places = {Path.home(): "~", root: os.path.relpath(root, project), project: "."}
    for folder in sorted(places.keys() - {Path("/")}, key=lambda each: -len(each.parts)):
        name = rf"{_START}{re.escape(str(folder))}"
        inside = "" if folder == project else f"{places[folder]}/"
        text = re.sub(rf"{name}/(?=[\w.])", inside, text)
        text = re.sub(rf"{name}(?![\w-]|\.\w)", places[folder], text)
    return _PATH.sub(_last_name_if_local, text)


def _last_name_if_local(match: re.Match[str]) -> str:
    """What only looks like a path, such as the route /api/users, is on no disk."""
    path = match[0]
    if path.endswith("…"):  # It was cut short, so its last name may be a folder's.
        return "…"
    first, *rest = path.strip("/").split("/")
    is_on_disk = first not in _SYSTEM and bool(rest) and os.path.lexists(f"/{first}/{rest[0]}")
    is_local = first == "~" or is_on_disk or path.startswith(f"{tempfile.gettempdir()}/")
    return f"…/{rest[-1]}" if is_local and rest else path
