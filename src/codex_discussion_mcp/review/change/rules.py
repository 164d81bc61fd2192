"""The rules under which a change is reviewed. They come from before it: it may not set its own."""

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


async def settings_for(
    snapshot: Snapshot, changed: Iterable[str], settings: ThreadSettings, codex: Codex
) -> tuple[ThreadSettings, list[str]]:
    """The thread's set-up for a review of these files, and warnings."""
    access, config = snapshot.access, settings.config
    folders = [access.root / name for name in _folders_above(changed)]
    before, warnings = await _rule_files_before(
        snapshot, candidates(config, access.project, folders)
    )
    distrusts_config = any(snapshot.differs(name) for name in _config_names(access))
    if distrusts_config and config.loads_project_config:
        warnings.append(f"The change edits {CONFIG_FILE}, so only its model and denials count.")
        config = with_allowed_keys(await codex.config(), ProjectConfig(config))
    skills = await _changed_skills(snapshot)
    if skills:
        names = ", ".join(skills.values())
        warnings.append(
            f"These skills are newer than the change's base, and were left out: {names}"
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
    """The files with conventions that we only name, since they are often long or for others."""
    prefixes = ["", *(f"{folder}/" for folder in sorted(_folders_above(changed)))]
    names = [prefix + name for prefix in prefixes for name in OTHER_RULE_FILES]
    return [n for n in names if n in snapshot.old.files and not snapshot.access.hides_file(n)]


def _folders_above(names: Iterable[str]) -> set[str]:
    return {folder for name in names for folder in folders_of(name) if is_utf8(folder)}


async def _rule_files_before(
    snapshot: Snapshot, candidate_files: list[list[Path]]
) -> tuple[dict[Path, bytes | None], list[str]]:
    """What these files had on the old side, where that counts in place of the disk."""
    access, warnings = snapshot.access, []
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
            elif old is None:  # It is hidden, or a link out of the repository.
                continue
            before[path] = old
        elif os.path.lexists(path) and not await _is_ignored(snapshot, name):
            before[path] = None  # It is later than the change. An ignored one is the user's own.
    return before, warnings


def _config_names(access: ReadAccess) -> list[str]:
    """The files that may differ if the project's Codex config does, through a link too."""
    paths = [path for path in access.project_files.paths() if path.name != POLICY_FILE]
    paths += [*(path.parent for path in paths), *(Path(os.path.realpath(p)) for p in paths)]
    return [os.path.relpath(path, access.root) for path in paths]


async def _changed_skills(snapshot: Snapshot) -> dict[str, str]:
    """The project's skills that are not as on the old side: each one's path, and its name."""
    access, old = snapshot.access, snapshot.old
    skills = await asyncio.to_thread(project_skills, access)
    if not skills:
        return {}
    names = await asyncio.to_thread(changed_names, old.files, snapshot.new.files)
    # A new link can bring in a skill from anywhere.
    links = [access.root / n for n in names if os.path.isdir(access.root / n)]
    changed = {}
    for path in skills:
        real = Path(path)
        name = os.path.relpath(real, access.root)
        is_linked = any(real.is_relative_to(os.path.realpath(link)) for link in links)
        is_edited = any(is_within(each, [os.path.dirname(name)]) for each in names)
        if real.is_relative_to(access.root) and not is_edited:
            is_edited = await content_in(old, snapshot.store, name) != real.read_bytes()
            is_edited = is_edited and not await _is_ignored(snapshot, name)
        if is_linked or is_edited:
            changed[path] = name
    return changed


async def _is_ignored(snapshot: Snapshot, name: str) -> bool:
    return (await snapshot.git.run("check-ignore", "--quiet", f"./{name}")).status == 0
