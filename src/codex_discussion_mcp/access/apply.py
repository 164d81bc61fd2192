"""Applies a policy to the disk as it is now. This runs before every turn."""

import asyncio
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from codex_discussion_mcp.access.builtin import credential_stores, project_secrets
from codex_discussion_mcp.access.environment import LoginShell, command_variables, toolchains
from codex_discussion_mcp.access.patterns import expand, matches, rules_of
from codex_discussion_mcp.access.policy import Policy, PolicyEdit, load_policy
from codex_discussion_mcp.access.read_access import ReadAccess, outermost
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.home import installation
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.folders import record_folder
from codex_discussion_mcp.git.layout import git_folders, hook_index, root_of
from codex_discussion_mcp.settings import Settings
from codex_discussion_mcp.wire import is_utf8

_TOO_LARGE = "The project is too large to search for secret files, so only its top was searched."


async def apply_policy(
    settings: Settings,
    shell: LoginShell,
    codex: Codex,
    config: Config,
    project: Path,
    edit: PolicyEdit | None = None,
) -> ReadAccess:
    root = root_of(project) or project
    policy = load_policy(settings, config, root, project)
    policy = Policy(tuple(dict.fromkeys(edit(policy.lines)))) if edit else policy
    rules = {
        line: list(rules_of(str(line.value), [root, project, line.folder or root]))
        for line in policy.of("deny_read")
    }
    every_rule = tuple(dict.fromkeys(rule for each in rules.values() for rule in each))
    found = await asyncio.to_thread(matches, every_rule) if rules else {}
    named = [expand(str(line.value).strip()) for line in policy.of("allow_read")]
    allowed = _resolved(base / name for name in named for base in (root, project))
    secrets, is_whole = await project_secrets(root, project)
    builtin = _resolved([*credential_stores(codex.home), *secrets])

    hidden = {part for path in builtin for part in _all_but(path, allowed)}
    hidden |= _resolved(path for paths in found.values() for path in paths)
    hidden |= {rule.folder for rule in every_rule if not rule.glob}  # It may appear in the turn.
    # Always, even if it is missing: without a denial, a saved rule lets a command out.
    hidden.add(Path(os.path.realpath(codex.home / "auth.json")))
    hidden.add(Path(os.path.realpath(record_folder(codex.home))))
    hidden = outermost(set(map(_nameable, hidden)))
    if covering := hidden & {project, *project.parents}:
        message = f"The policy hides {str(min(covering))!r}, and with it the whole project."
        raise DiscussionError("INVALID_POLICY", f"{message} `doctor` shows its lines.")

    passed = [str(line.value).strip() for line in policy.of("pass_env")]
    variables = command_variables(await shell.variables(), config, passed) | hook_index(root)
    programs = [installation(program) for program in codex.programs]
    variables["PATH"] = ":".join([variables.get("PATH", os.defpath), *_helpers(programs)])
    needed = []
    if policy.narrowed("read_scope"):
        needed = [*git_folders(root), *programs, codex.home / "skills", *toolchains(variables)]
    return ReadAccess(
        project,
        root,
        policy,
        frozenset(hidden),
        every_rule,
        watched=tuple(
            piece
            for rule in every_rule
            if rule.is_watched
            for piece in rule.around(hidden & _above([rule.folder / "_", *found[rule]]))
        ),
        allowed=tuple(sorted(allowed)),
        needed=_grants(needed),
        variables=variables,
        warnings=(*_unset_variables(policy), *[_TOO_LARGE] * (not is_whole)),
        unmatched=tuple(str(k.value) for k, v in rules.items() if not any(map(found.get, v))),
    )


def _resolved(paths: Iterable[Path]) -> set[Path]:
    """The real paths of those that exist, so that a matching link hides its target."""
    return {Path(os.path.realpath(path)) for path in paths if os.path.exists(path)}


def _above(paths: Iterable[Path]) -> set[Path]:
    return {folder for path in paths for folder in path.parents}


def _all_but(path: Path, allowed: set[Path]) -> Iterator[Path]:
    """What stays hidden of a built-in secret. Only its own name, or one inside it, frees any."""
    if path in _above(allowed):
        for child in _resolved(path.iterdir()) - {path, *path.parents}:
            yield from _all_but(child, allowed)
    elif path not in allowed:
        yield path


def _nameable(path: Path) -> Path:
    """The path, or the nearest folder above it whose name is UTF-8, as Codex requires."""
    return next(each for each in (path, *path.parents) if is_utf8(str(each)))


def _helpers(programs: list[Path]) -> list[str]:
    """The folders of the programs that Codex ships, such as `rg`, which its models expect."""
    return [str(folder) for program in programs if (folder := program / "codex-path").is_dir()]


def _grants(needed: list[Path]) -> tuple[Path, ...]:
    """The folders to make readable. Never the home folder itself, which PATH may name."""
    narrow = {path for path in _resolved(needed) if not Path.home().resolve().is_relative_to(path)}
    return tuple(sorted(outermost(narrow)))


def _unset_variables(policy: Policy) -> Iterator[str]:
    for line in policy.of("deny_read"):
        if unset := re.match(r"\$\{?\w+", expand(str(line.value))):
            yield f"The pattern {line.value!r} hides nothing: {unset[0]} is not set here."
