"""Chooses the project's rules (AGENTS.md), skills and Codex config for the review of a change.

These files instruct the reviewer, so a change that edits them could steer its own review. Rules are
therefore read from the old side, edited skills are left out, and an edited config is not trusted.
"""

import asyncio
import itertools
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.config import ProjectConfig
from codex_discussion_mcp.discussion.thread_settings import ThreadSettings
from codex_discussion_mcp.git.state import changed_names, folders_of, is_within
from codex_discussion_mcp.privacy.project import CONFIG_FILE, POLICY_FILE, with_allowed_keys
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.privacy.rules import PinnedPolicy, candidates, project_rules
from codex_discussion_mcp.privacy.skills import project_skills
from codex_discussion_mcp.review.change.snapshot import Snapshot, content_in
from codex_discussion_mcp.util.wire import is_utf8

OTHER_RULE_FILES = ("CLAUDE.md", "CONTRIBUTING.md", "REVIEW.md", ".github/copilot-instructions.md")


async def thread_settings_for(
    snapshot: Snapshot, changed: Iterable[str], settings: ThreadSettings, codex: Codex
) -> tuple[ThreadSettings, list[str]]:
    """Return the thread's settings for a review of the `changed` files, and any warnings.

    The settings include a `PinnedPolicy`, so that later turns in the discussion keep these rules.
    """
    access = snapshot.access
    config = settings.config
    folders = [access.root / name for name in _folders_above(changed)]
    candidate_files = candidates(config, access.project, folders)
    before, warnings = await _rule_files_before(snapshot, candidate_files)
    distrusts_config = any(snapshot.differs(name) for name in _config_names(access))
    if distrusts_config and config.loads_project_config:
        warnings.append(
            f"The change edits {CONFIG_FILE}, so this review uses only that file's model, effort "
            "and rules that deny access."
        )
        users_config = await codex.config()
        config = with_allowed_keys(users_config, ProjectConfig(config))
    skills = await _changed_skills(snapshot)
    if skills:
        names = ", ".join(skills.values())
        warnings.append(
            "Codex did not get these skills, because they differ from before the change and could "
            f"steer its review: {names}"
        )
    rules = project_rules(config, access, before, folders)
    pinned = PinnedPolicy(
        lines=snapshot.lines,
        rules=rules.text,
        skills_off=list(skills),
        distrusts_config=distrusts_config,
    )
    settings = replace(settings, access=access, config=config, rules=rules, pinned=pinned)
    return settings, [*warnings, *rules.warnings]


def other_rules(snapshot: Snapshot, changed: Iterable[str]) -> list[str]:
    """Return the names of other files with conventions, in the folders above the `changed` files.

    The model gets only their names, since such files are often long or meant for other readers.
    """
    prefixes = [""] + [f"{folder}/" for folder in sorted(_folders_above(changed))]
    names = []
    for prefix in prefixes:
        for file_name in OTHER_RULE_FILES:
            name = prefix + file_name
            if name in snapshot.old.files and not snapshot.access.hides_versions_of(name):
                names.append(name)
    return names


def _folders_above(names: Iterable[str]) -> set[str]:
    """Return all folders above these files, except the root and any name that is not UTF-8."""
    folders: set[str] = set()
    for name in names:
        folders.update(folder for folder in folders_of(name) if is_utf8(folder))
    return folders


async def _rule_files_before(
    snapshot: Snapshot, candidate_files: list[list[Path]]
) -> tuple[dict[Path, bytes | None], list[str]]:
    """Return the old side's content of the possible rule files, and warnings about edited ones.

    A content of None means that the file counts as absent. A file that is not in the result, such
    as one outside the repository, is read from disk as usual.
    """
    access = snapshot.access
    warnings = []
    before: dict[Path, bytes | None] = {}
    for path in itertools.chain.from_iterable(candidate_files):
        if not path.is_relative_to(access.root):
            continue
        name = str(path.relative_to(access.root))
        if name in snapshot.old.files or name in snapshot.new.files:
            old = await content_in(snapshot.old, snapshot.store, name, access)
            new = await content_in(snapshot.new, snapshot.store, name, access)
            if old != new or snapshot.differs(name):
                warnings.append(f"The change edits {name}. Codex got the rules from before it.")
            elif old is None:  # The file is hidden, or is a symlink out of the repository.
                continue
            before[path] = old
        elif os.path.lexists(path) and not await _is_ignored(snapshot, name):
            # The file is on disk but on neither side, so it is newer than the change and does not
            # count. A file that git ignores is the user's own, and does count.
            before[path] = None
    return before, warnings


def _config_names(access: ReadAccess) -> list[str]:
    """Return the names through which a change could alter the project's Codex config.

    These are the config files, their folders (which could be symlinks), and the files' real paths.
    """
    files = [path for path in access.project_files.paths() if path.name != POLICY_FILE]
    folders = [path.parent for path in files]
    real_files = [Path(os.path.realpath(path)) for path in files]
    paths = files + folders + real_files
    return [os.path.relpath(path, access.root) for path in paths]


async def _changed_skills(snapshot: Snapshot) -> dict[str, str]:
    """Return the project's skills on disk that differ from the old side.

    The result maps the absolute path of each skill's file to its path from the repository's root.
    """
    access = snapshot.access
    old = snapshot.old
    skills = await asyncio.to_thread(project_skills, access)
    if not skills:
        return {}
    names = await asyncio.to_thread(changed_names, old.files, snapshot.new.files)
    # A changed file that is a folder on disk is a symlink. It can bring in a skill from anywhere.
    links = [access.root / name for name in names if os.path.isdir(access.root / name)]
    changed = {}
    for path in skills:
        real = Path(path)
        name = os.path.relpath(real, access.root)
        is_linked = any(real.is_relative_to(os.path.realpath(link)) for link in links)
        is_edited = any(is_within(edited, [os.path.dirname(name)]) for edited in names)
        if real.is_relative_to(access.root) and not is_edited:
            # The change leaves the skill alone, but the version on disk may still be newer.
            old_content = await content_in(old, snapshot.store, name)
            if old_content != real.read_bytes():
                is_edited = not await _is_ignored(snapshot, name)
        if is_linked or is_edited:
            changed[path] = name
    return changed


async def _is_ignored(snapshot: Snapshot, name: str) -> bool:
    done = await snapshot.git.run("check-ignore", "--quiet", f"./{name}")
    return done.status == 0
