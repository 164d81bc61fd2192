"""The rules that a thread gets: a project's AGENTS.md files, or what an earlier turn has fixed.

We find those files as Codex would. Codex itself needs a sandbox for each look, which is slow.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.privacy.policy import Line
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.util.paths import is_home_or_above
from codex_discussion_mcp.util.values import Value
from codex_discussion_mcp.util.wire import file_text

DEFAULT_MAX_BYTES = 32_768


@dataclass(frozen=True)
class ProjectRules:
    text: str = ""
    warnings: tuple[str, ...] = ()


def project_rules(
    config: Config,
    access: ReadAccess,
    instead: Mapping[Path, bytes | None] = {},
    also_for: Iterable[Path] | None = None,
) -> ProjectRules:
    """The rules' text. `instead` takes the place of what is on disk, where None is no file.

    With `also_for`, it has the rules of these folders too, and each file is marked with its scope.
    """
    room = config.project_doc_max_bytes
    room = DEFAULT_MAX_BYTES if room is None else room
    texts, warnings = [], []
    if not (room and _is_trusted(config, access)):
        return ProjectRules()
    for names in candidates(config, access.project, also_for or ()):
        existing = (p for p in names if (instead[p] is not None if p in instead else p.is_file()))
        path = next(existing, None)
        if not path:
            continue
        if not (access.may_attach(path) and (path in instead or os.access(path, os.R_OK))):
            warnings.append(f"Codex did not get the rules in {path}: it is hidden, or unreadable.")
            continue
        if path not in instead and _leads_out(path, access):
            warnings.append(
                f"Codex did not get the rules in {path}: it is a link out of the project's "
                "files. If it is your own, give its target with --allow-read."
            )
            continue
        data = instead.get(path)
        if data is None:
            with path.open("rb") as file:
                data = file.read(room + 1)
        if len(data) > room:
            warnings.append(f"The rules in {path} were cut at project_doc_max_bytes.")
        text = file_text(data[:room])
        if text.strip():
            texts.append(text if also_for is None else f"{_scope_of(path, access)}\n{text}")
            room -= len(data[:room])
    return ProjectRules("\n\n".join(texts), tuple(warnings))


def _scope_of(path: Path, access: ReadAccess) -> str:
    folder = path.parent
    if access.root.is_relative_to(folder):
        return f"[{path.name}, for the whole repository]"
    return f"[{path.name}, only for files in {folder.relative_to(access.root)}/]"


def _leads_out(path: Path, access: ReadAccess) -> bool:
    """Whether a file of the project is a link to one of the user's, or to git's own data."""
    is_outside = ".git" in Path(os.path.realpath(path)).parts or not access.is_near(path)
    return path.is_relative_to(access.root) and is_outside


def _is_trusted(config: Config, access: ReadAccess) -> bool:
    projects = config.projects or {}
    entry = projects.get(str(access.project)) or projects.get(str(access.root)) or {}
    return entry.get("trust_level") != "untrusted"


def candidates(config: Config, project: Path, also_for: Iterable[Path] = ()) -> list[list[Path]]:
    """The names that count in each folder from the root down. The first that exists is used."""
    markers = [".git"] if config.project_root_markers is None else config.project_root_markers
    folders = [project, *project.parents]
    root = next((f for f in folders if any(os.path.exists(f / m) for m in markers)), project)
    if is_home_or_above(root):
        root = project
    names = ["AGENTS.override.md", "AGENTS.md", *(config.project_doc_fallback_filenames or [])]
    wanted = {*folders[: folders.index(root) + 1], *also_for}
    downwards = sorted(wanted, key=lambda folder: (len(folder.parts), folder))
    return [[folder / name for name in names] for folder in downwards]


@dataclass(frozen=True, kw_only=True)
class PinnedPolicy(Value):
    """They hold whatever the files on disk say by then, which may be a stranger's."""

    lines: list[Line] = field(default_factory=list)  # Beside those of the policy on disk.
    rules: str = ""  # In place of the AGENTS.md files on disk.
    skills_off: list[str] = field(default_factory=list)
    distrusts_config: bool = False  # Even with --trust-project-config.
