"""Finds a project's AGENTS.md files as Codex would, which needs a sandbox for each look."""

import os
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.codex.config import Config

DEFAULT_MAX_BYTES = 32_768


@dataclass(frozen=True)
class ProjectRules:
    text: str = ""
    warnings: tuple[str, ...] = ()


def project_rules(config: Config, access: ReadAccess) -> ProjectRules:
    room = config.project_doc_max_bytes
    room = DEFAULT_MAX_BYTES if room is None else room
    texts, warnings = [], []
    for path in _files(config, access.project) if room and _is_trusted(config, access) else []:
        if not (access.may_send(path) and os.access(path, os.R_OK)):
            warnings.append(f"Codex did not get the rules in {path}: it is hidden, or unreadable.")
            continue
        with path.open("rb") as file:
            data = file.read(room)
            if file.read(1):
                warnings.append(f"The rules in {path} were cut at project_doc_max_bytes.")
        if (text := data.decode(errors="replace")).strip():
            texts.append(text)
            room -= len(data)
    return ProjectRules("\n\n".join(texts), tuple(warnings))


def _is_trusted(config: Config, access: ReadAccess) -> bool:
    projects = config.projects or {}
    entry = projects.get(str(access.project)) or projects.get(str(access.root)) or {}
    return entry.get("trust_level") != "untrusted"


def _files(config: Config, project: Path) -> list[Path]:
    """The first name that exists, in each folder from the root down."""
    markers = [".git"] if config.project_root_markers is None else config.project_root_markers
    folders = [project, *project.parents]
    root = next((f for f in folders if any(os.path.exists(f / m) for m in markers)), project)
    names = ["AGENTS.override.md", "AGENTS.md", *(config.project_doc_fallback_filenames or [])]
    found = (
        next((folder / name for name in names if os.path.isfile(folder / name)), None)
        for folder in reversed(folders[: folders.index(root) + 1])
    )
    return [path for path in found if path]
