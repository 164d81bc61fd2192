"""Reads a project's rules: the AGENTS.md files with its instructions for the model.

This module finds the same files as Codex would. Codex itself would start a sandbox for each lookup,
which is slow. These rules are unrelated to the `Rule` of `patterns.py`, which hides files.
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

DEFAULT_MAX_BYTES = 32_768  # For all files together, unless `project_doc_max_bytes` is set.


@dataclass(frozen=True)
class ProjectRules:
    """The joined text of the AGENTS.md files, and warnings about any that were skipped or cut."""

    text: str = ""
    warnings: tuple[str, ...] = ()


def project_rules(
    config: Config,
    access: ReadAccess,
    instead: Mapping[Path, bytes | None] = {},
    also_for: Iterable[Path] | None = None,
) -> ProjectRules:
    """Read the rules that apply to the project, from the root down.

    `instead` overrides the disk: it maps a path to the content to use, or to None if the file is
    to be treated as missing. `also_for` has further folders whose rules are wanted. If it is given,
    each file's text gets a heading that says where it applies.
    """
    bytes_left = config.project_doc_max_bytes
    if bytes_left is None:
        bytes_left = DEFAULT_MAX_BYTES
    if not bytes_left or not _is_trusted(config, access):
        return ProjectRules()
    texts = []
    warnings = []
    for paths in candidates(config, access.project, also_for or ()):
        path = _first_existing(paths, instead)
        if not path:
            continue
        is_from_disk = path not in instead
        if not access.may_attach(path) or (is_from_disk and not os.access(path, os.R_OK)):
            warnings.append(
                f"Codex did not get the instructions in {path}: it is hidden from Codex, or "
                "unreadable. Check its permissions, deny_read, and its target if it is a symlink."
            )
            continue
        if is_from_disk and _links_out_of_project(path, access):
            warnings.append(
                f"Codex did not get the instructions in {path}: it is a symlink that leads out of "
                "the project's files. If you trust its target, name that with --allow-read."
            )
            continue
        data = instead.get(path)
        if data is None:
            with path.open("rb") as file:
                data = file.read(bytes_left + 1)
        if len(data) > bytes_left:
            warnings.append(
                f"The instructions in {path} were cut to fit Codex's size limit. Shorten them, or "
                "raise project_doc_max_bytes in Codex's config.toml."
            )
        data = data[:bytes_left]
        text = file_text(data)
        if not text.strip():
            continue
        if also_for is not None:
            text = f"{_heading_for(path, access)}\n{text}"
        texts.append(text)
        bytes_left -= len(data)
    return ProjectRules("\n\n".join(texts), tuple(warnings))


def _first_existing(paths: list[Path], overrides: Mapping[Path, bytes | None]) -> Path | None:
    for path in paths:
        if path in overrides:
            if overrides[path] is not None:
                return path
        elif path.is_file():
            return path
    return None


def _heading_for(path: Path, access: ReadAccess) -> str:
    folder = path.parent
    if access.root.is_relative_to(folder):
        return f"[{path.name}, for the whole repository]"
    return f"[{path.name}, only for files in {folder.relative_to(access.root)}/]"


def _links_out_of_project(path: Path, access: ReadAccess) -> bool:
    """Return whether a file in the repository is a symlink into `.git`, or to a file elsewhere."""
    is_outside = ".git" in Path(os.path.realpath(path)).parts or not access.is_near(path)
    return path.is_relative_to(access.root) and is_outside


def _is_trusted(config: Config, access: ReadAccess) -> bool:
    """Return True unless the user's Codex config marks the project as untrusted."""
    projects = config.projects or {}
    entry = projects.get(str(access.project)) or projects.get(str(access.root)) or {}
    return entry.get("trust_level") != "untrusted"


def candidates(config: Config, project: Path, also_for: Iterable[Path] = ()) -> list[list[Path]]:
    """Return the paths at which rules may be, as one list for each folder, outermost first.

    The folders are those from the root down to `project`, and those in `also_for`. From each list,
    only the first file that exists is used.
    """
    root = _project_root(config, project)
    ancestors = [project, *project.parents]
    up_to_root = ancestors[: ancestors.index(root) + 1]
    folders = sorted({*up_to_root, *also_for}, key=lambda folder: (len(folder.parts), folder))
    fallback_names = config.project_doc_fallback_filenames or []
    names = ["AGENTS.override.md", "AGENTS.md", *fallback_names]
    paths_by_folder = []
    for folder in folders:
        paths_by_folder.append([folder / name for name in names])
    return paths_by_folder


def _project_root(config: Config, project: Path) -> Path:
    """Return the nearest folder at or above `project` with a root marker, by default `.git`.

    Return `project` if there is no such folder, or if it is the home folder or one above that.
    """
    markers = config.project_root_markers
    if markers is None:
        markers = [".git"]
    for folder in (project, *project.parents):
        if any(os.path.exists(folder / marker) for marker in markers):
            return project if is_home_or_above(folder) else folder
    return project


@dataclass(frozen=True, kw_only=True)
class PinnedPolicy(Value):
    """The policy and rules as they were when a review began.

    Later turns use them, even if an untrusted branch has been checked out since.
    """

    lines: list[Line] = field(default_factory=list)  # Added to the policy that is on disk.
    rules: str = ""  # Used in place of the AGENTS.md files on disk.
    skills_off: list[str] = field(default_factory=list)  # The paths of the skills to leave out.
    distrusts_config: bool = False  # Whether to ignore the flag --trust-project-config.
