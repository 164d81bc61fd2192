"""Applies a policy to the disk as it is now. This runs before every turn."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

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
from codex_discussion_mcp.privacy.environment import (
    LoginShell,
    command_variables,
    is_visible,
)
from codex_discussion_mcp.privacy.hiding import (
    HiddenFinder,
    folders_above,
    resolved,
    under_every_name,
)
from codex_discussion_mcp.privacy.patterns import (
    Rule,
    expand,
    rules_of,
)
from codex_discussion_mcp.privacy.policy import ENCRYPTED, Line, Policy, PolicyEdit, user_policy
from codex_discussion_mcp.privacy.project import POLICY_FILE, ProjectFiles
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.privacy.secrets import (
    git_settings_files,
    holds_a_credential,
    settings_folders,
    users_git_settings,
)
from codex_discussion_mcp.privacy.toolchains import find_toolchains, interpreters_of
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import (
    is_home_or_above,
    outermost,
)
from codex_discussion_mcp.util.settings import Settings

SIBLING_DEPTH = 3  # How far other worktrees are searched. People keep dozens.


async def apply_policy(
    settings: Settings,
    shell: LoginShell,
    codex: Codex,
    config: Config,
    project: Path,
    edit: PolicyEdit | None = None,
    folders: Sequence[Path] = (),
) -> ReadAccess:
    """`folders` are those that the caller has named, in this turn or an earlier one."""
    repository_root = root_of(project)
    root = repository_root or project
    if repository_root:
        await require_safe_git()
    own = user_policy(settings, config, project)
    passed = own.values("pass_env")
    files = ProjectFiles(
        root, project, codex.home, config, partial(is_visible, config=config, passed=passed)
    )
    lines = (*own.lines, *files.lines_on_disk())
    policy = Policy(tuple(dict.fromkeys(edit(lines))) if edit else lines)
    folders = [] if policy.scope == "project" else _still_usable(folders)
    parents, siblings = parent_checkouts(root), other_worktrees(root)
    related = [*parents, *siblings, *folders]

    rules = {line: list(_rules_of(line, root, project, related)) for line in policy.of("deny_read")}
    every_rule = tuple(dict.fromkeys(itertools.chain(*rules.values(), _own_rules(folders, files))))
    allowed = await _allowed_paths(policy, root, project)
    terminal = await shell.variables()

    variables = command_variables(terminal, config, passed) | hook_index(root)
    programs = [installation(program) for program in codex.programs]
    on_path = [variables.get("PATH", os.defpath), *_helpers(programs), *codex.launchers_path]
    variables["PATH"] = ":".join(dict.fromkeys(on_path))
    toolchains = find_toolchains(variables, [codex.home / "skills", Path.home() / ".agents/skills"])
    needed = [*toolchains.paths, *interpreters_of(project, root)]
    needed += [program for program in programs if not is_home_or_above(program)]
    for checkout in (root, *folders):
        needed += [folder for folder in git_folders(checkout) if root not in folder.parents]

    # The user's tests can read related checkouts, and so can Codex under the `disk` scope.
    depths: dict[Path, int | None] = dict.fromkeys(siblings, SIBLING_DEPTH)
    depths |= dict.fromkeys(parents, None)
    if policy.scope == "disk":
        depths |= settings_folders(terminal)
    finder = HiddenFinder(
        project=project,
        root=root,
        folders=folders,
        related=depths,
        rules=every_rule,
        allowed=allowed,
        encrypted=[Path(path) for path in policy.values(ENCRYPTED)],
        codex_home=codex.home,
        terminal=terminal,
    )
    hidden = await finder.find()
    _require_visible(project, hidden.paths, rules)

    private = _git_settings_with_credentials(hidden.checkouts, variables)
    private = under_every_name((private | toolchains.private_files) - allowed)
    denied = outermost(hidden.paths | private)
    watched: list[Rule] = []
    for rule in every_rule:
        if rule.is_watched:
            above_matches = folders_above([rule.folder / "_", *hidden.matched[rule]])
            watched += rule.around(denied & above_matches)
    unmatched = [line for line in rules if not any(map(hidden.matched.get, rules[line]))]
    return ReadAccess(
        project=project,
        root=root,
        policy=policy,
        scope=policy.scope,
        hidden=hidden.paths,
        rules=every_rule,
        watched=tuple(watched),
        allowed=tuple(sorted(allowed)),
        needed=tuple(dict.fromkeys(needed)),
        variables=variables,
        project_files=files,
        finder=finder,
        folders=tuple(folders),
        checkouts=hidden.checkouts,
        committed=hidden.committed,
        private_settings=frozenset(private),
        masked_settings=frozenset(toolchains.masked_files - allowed),
        linked=hidden.linked,
        warnings=tuple(_unset_variables(policy)),
        withheld=tuple(n for n in terminal if n not in variables and not is_withheld(n)),
        unmatched=tuple(str(line.value) for line in unmatched),
    )


def _still_usable(folders: Sequence[Path]) -> list[Path]:
    """A folder from an earlier turn may be gone, or have become a link to another."""
    return [each for each in folders if each.is_dir() and os.path.realpath(each) == str(each)]


def _git_settings_with_credentials(
    checkouts: Sequence[Path], variables: dict[str, str]
) -> set[Path]:
    """Git's wrapper needs none of these files, but `cat` and `grep -r` would print them."""
    files = users_git_settings(variables)
    for checkout in checkouts:
        files += git_settings_files(checkout)
    return resolved(filter(holds_a_credential, files))


def _require_visible(project: Path, hidden: frozenset[Path], rules: dict[Line, list[Rule]]) -> None:
    for line, its_rules in rules.items():
        # A rule that takes two such different names takes every name, as `*` does.
        if any(r.covers(f"{project}/a") and r.covers(f"{project}/0.9") for r in its_rules):
            raise DiscussionError(
                "INVALID_POLICY",
                f"deny_read = {line.value!r}, from {line.source}, hides the whole project. "
                "Remove it, or make it narrower.",
            )
    covering = hidden & {project, *project.parents}
    if covering:
        raise DiscussionError(
            "INVALID_POLICY",
            f"{str(min(covering))!r} is hidden, and with it the whole project. It is a folder of "
            "credentials, or the target of a link that deny_read matches. Move the project out.",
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
    return resolved(paths)


def _rules_of(line: Line, root: Path, project: Path, related: list[Path]) -> Iterator[Rule]:
    """A pattern applies in related folders too. There its wildcards are not watched."""
    yield from rules_of(str(line.value), [root, project, line.folder or root])
    for other in related:
        yield from _rules_within(str(line.value), other)


def _own_rules(folders: list[Path], files: ProjectFiles) -> Iterator[Rule]:
    """What another project hides in its own policy file stays hidden when the caller names it."""
    for folder in folders:
        top = root_of(folder) or folder
        for each in (folder, *folder.parents):
            if each.is_relative_to(top):
                for line in files.lines(each / POLICY_FILE):
                    if line.key == "deny_read":
                        yield from _rules_within(str(line.value), each)


def _rules_within(pattern: str, folder: Path) -> Iterator[Rule]:
    for rule in rules_of(pattern, [folder]):
        if rule.folder.is_relative_to(folder) and (rule.glob or rule.folder.exists()):
            yield replace(rule, is_watched=False)


def _helpers(programs: list[Path]) -> list[str]:
    """The folders of the programs that Codex ships, such as `rg`, which its models expect."""
    return [str(folder) for program in programs if (folder := program / "codex-path").is_dir()]


def _unset_variables(policy: Policy) -> Iterator[str]:
    for line in policy.of("deny_read"):
        unset = re.match(r"\$\{?\w+", expand(str(line.value)))
        if unset:
            yield f"The pattern {line.value!r} hides nothing: {unset[0]} is not set here."
