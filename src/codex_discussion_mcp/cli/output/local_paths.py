"""Removes this machine's paths from a text that is meant to be shared with other people."""

import os
import re
import tempfile
from pathlib import Path

from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.sandbox.copies import without_copies

# Paths under these top-level folders are the same on every machine, so they are kept.
_SYSTEM_FOLDERS = {"bin", "dev", "etc", "lib", "proc", "sbin", "sys", "usr"}
# A place where a path can begin: not inside a word, another path or a URL, except after "file://".
_START = r"(?:(?<![\w./~-])|(?<=file://))"
# The rest of a path, up to a space, a quote, a bracket or other punctuation.
_REST = r"""[^\s"'`<>|:;,()\[\]]*"""
# For example /opt/app/main.py or ~/notes.txt.
_PATH = re.compile(rf"{_START}~?/[\w.]{_REST}")


def without_local_paths(text: str, project: Path) -> str:
    """Return the text with the repository's paths made relative to the project.

    Any other local path is cut to its last component, such as "…/notes.txt".
    """
    root = root_of(project) or project
    # A command that ran in a sandbox's copy of the project prints the paths of that copy.
    text = without_copies(text, "project", str(root))
    text = without_copies(text, "tmp", "$TMPDIR")

    # Known folders are replaced first, deepest first. _PATH would stop at a space in their names.
    short_names = {Path.home(): "~", root: os.path.relpath(root, project), project: "."}
    folders = short_names.keys() - {Path("/")}
    for folder in sorted(folders, key=lambda path: -len(path.parts)):
        pattern = rf"{_START}{re.escape(str(folder))}"
        prefix = "" if folder == project else f"{short_names[folder]}/"
        # First the paths inside the folder. Then the folder itself, but not "FOLDER-2" or
        # "FOLDER.bak".
        text = re.sub(rf"{pattern}/(?=[\w.])", prefix, text)
        text = re.sub(rf"{pattern}(?![\w-]|\.\w)", short_names[folder], text)
    return _PATH.sub(_shorten_if_local, text)


def _shorten_if_local(match: re.Match[str]) -> str:
    """Return "…/NAME" for a path on this machine, and any other match unchanged.

    Text that only looks like a path, such as the route /api/users, does not exist on disk.
    """
    path = match[0]
    if path.endswith("…"):  # The path was truncated, so its last component may be a folder's name.
        return "…"
    first, *rest = path.strip("/").split("/")
    if not rest:
        return path
    is_on_disk = first not in _SYSTEM_FOLDERS and os.path.lexists(f"/{first}/{rest[0]}")
    if first == "~" or is_on_disk or path.startswith(f"{tempfile.gettempdir()}/"):
        return f"…/{rest[-1]}"
    return path
