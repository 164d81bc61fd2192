"""Applies a policy to the disk as it is now. This runs before every turn."""

import asyncio
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from codex_discussion_mcp.access.environment import (
    LoginShell,
    command_variables,
    is_visible,
    toolchains,
)
from codex_discussion_mcp.access.patterns import (
    Rule,
    Walk,
    expand,
    matches,
    prompting_folders,
    rules_of,
)
from codex_discussion_mcp.access.policy import ENCRYPTED, Line, Policy, PolicyEdit, user_policy
from codex_discussion_mcp.access.project import ProjectFiles
from codex_discussion_mcp.access.read_access import ReadAccess, outermost
from codex_discussion_mcp.access.secrets import (
    SIBLING_DEPTH,
    credential_stores,
    project_secrets,
    secrets_in_git,
)
from codex_discussion_mcp.base.errors import DiscussionError
from codex_discussion_mcp.base.paths import hooks_folder, identity, other_paths, record_folder
from codex_discussion_mcp.base.settings import Settings
from codex_discussion_mcp.base.wire import is_utf8, one_line
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.home import installation
from codex_discussion_mcp.codex.launch import is_withheld
from codex_discussion_mcp.git.command import Git, literal, require_safe_git
from codex_discussion_mcp.git.layout import (
    git_folders,
    hook_index,
    other_worktrees,
    parent_checkouts,
    root_of,
)

MAX_LOOKS_FOR_LINKS = 100  # In each hidden folder.


async def apply_policy(
    settings: Settings,
    shell: LoginShell,
    codex: Codex,
    config: Config,
    project: Path,
    edit: PolicyEdit | None = None,
) -> ReadAccess:
    root = root_of(project) or project
    if root_of(project):
        await require_safe_git()
    own = user_policy(settings, config, project)
    passed = own.values("pass_env")
    files = ProjectFiles(
        root, project, codex.home, config, partial(is_visible, config=config, passed=passed)
    )
    lines = (*own.lines, *files.lines_on_disk())
    policy = Policy(tuple(dict.fromkeys(edit(lines))) if edit else lines)
    parents, siblings = parent_checkouts(root), other_worktrees(root)
    rules = {
        line: list(_rules_of(line, root, project, parents, siblings))
        for line in policy.of("deny_read")
    }
    every_rule = tuple(dict.fromkeys(rule for each in rules.values() for rule in each))
    found = await asyncio.to_thread(matches, every_rule) if rules else {}
    allowed = await _allowed_paths(policy, root, project)
    terminal = await shell.variables()
    secrets, warnings = await project_secrets(root, project)
    for other in (*parents, *siblings):
        depth = None if other in parents else SIBLING_DEPTH
        secrets += (await project_secrets(other, project, depth))[0]
    secrets += map(Path, policy.values(ENCRYPTED))
    builtin = _resolved([*credential_stores(codex.home, terminal), *secrets])

    hidden = {part for path in builtin for part in _all_but(path, allowed)}
    in_git = [path for path in await secrets_in_git(root) if path not in allowed]
    hidden |= {path for path in in_git if not os.path.lexists(path)}
    if in_git:
        names = one_line(", ".join(str(path.relative_to(root)) for path in in_git), 200)
        warnings.append(f"Staged or stashed, so a command could have git print it: {names}")
    hidden |= _resolved(path for paths in found.values() for path in paths)
    hidden |= {rule.folder for rule in every_rule if not rule.glob}  # It may appear in the turn.
    # Always, even if it is missing: without a denial, a saved rule lets a command out.
    hidden.add(Path(os.path.realpath(codex.home / "auth.json")))
    hidden.add(Path(os.path.realpath(record_folder(codex.home))))
    hidden |= _resolved([hooks_folder()])
    linked, links = await asyncio.to_thread(_hard_links, hidden, root)
    hidden |= links - allowed
    hidden = outermost(set(map(_nameable, {*hidden, *other_paths(hidden)})))
    covering = hidden & {project, *project.parents}
    if covering:
        message = f"The policy hides {str(min(covering))!r}, and with it the whole project."
        raise DiscussionError("INVALID_POLICY", f"{message} `doctor` shows its lines.")

    variables = command_variables(terminal, config, passed) | hook_index(root)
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
        withheld=tuple(n for n in terminal if n not in variables and not is_withheld(n)),
        project_files=files,
        warnings=(*_unset_variables(policy), *warnings),
        linked=frozenset(linked - set(map(identity, allowed))),
        unmatched=tuple(str(k.value) for k, v in rules.items() if not any(map(found.get, v))),
    )


async def _allowed_paths(policy: Policy, root: Path, project: Path) -> set[Path]:
    """What `allow_read` names. A link that git tracks frees nothing: anyone may have aimed it."""
    names = map(expand, policy.values("allow_read"))
    paths = {base / name for name in names for base in (root, project)}
    for path in list(paths):
        inside = [each for each in (path, *path.parents) if root in each.parents]
        links = [literal(each.relative_to(root)) for each in inside if each.is_symlink()]
        if links and root_of(root):
            with suppress(DiscussionError):  # Git refuses a path that lies beyond a link.
                if not await Git(root).output("ls-files", "--", *links):
                    continue
            paths.remove(path)
    return _resolved(paths)


def _rules_of(
    line: Line, root: Path, project: Path, parents: list[Path], siblings: list[Path]
) -> Iterator[Rule]:
    """A pattern holds in the related checkouts too. There its wildcards are not watched."""
    yield from rules_of(str(line.value), [root, project, line.folder or root])
    for other in (*parents, *siblings):
        for rule in rules_of(str(line.value), [other]):
            if rule.folder.is_relative_to(other) and (rule.glob or rule.folder.exists()):
                yield replace(rule, is_watched=False)


def _hard_links(hidden: set[Path], root: Path) -> tuple[set[tuple[int, int]], set[Path]]:
    """The hidden files that have hard links, and those links in the project."""
    files = list(hidden)
    for folder in filter(os.path.isdir, hidden):
        inside = itertools.islice(Walk(folder, max_depth=2), MAX_LOOKS_FOR_LINKS)
        files += [Path(entry.path) for entry in inside]
    linked = set(filter(None, map(identity, files)))
    if not linked:
        return set(), set()
    inodes = {inode for _, inode in linked}
    alike = (Path(e.path) for e in Walk(root, avoids=prompting_folders()) if e.inode() in inodes)
    return linked, {path for path in alike if identity(path) in linked}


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
        unset = re.match(r"\$\{?\w+", expand(str(line.value)))
        if unset:
            yield f"The pattern {line.value!r} hides nothing: {unset[0]} is not set here."
