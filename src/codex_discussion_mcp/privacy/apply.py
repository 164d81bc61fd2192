"""Works out what Codex may see in a project, from the policy and the files that are on disk.

`apply_policy` runs before every turn, since either may have changed.
"""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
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
    with_aliases,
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

# How deep the repository's other worktrees are searched for secret files. People keep dozens of
# worktrees, so a full search would be slow.
SIBLING_DEPTH = 3


async def apply_policy(
    settings: Settings,
    shell: LoginShell,
    codex: Codex,
    config: Config,
    project: Path,
    edit: PolicyEdit | None = None,
    folders: Sequence[Path] = (),
) -> ReadAccess:
    """Return all that Codex may see in `project`. Raise INVALID_POLICY if the policy is unusable.

    `edit` can change the policy's lines after they are read, for example to add the lines that a
    reviewed branch has removed. `folders` are the further folders that the caller has asked Codex
    to read, in this turn or an earlier one.
    """
    repository_root = root_of(project)
    root = repository_root or project
    if repository_root:
        await require_safe_git()

    # Read the user's and the project's policy.
    users_policy = user_policy(settings, config, project)
    pass_env = users_policy.values("pass_env")
    is_variable_visible = partial(is_visible, config=config, passed=pass_env)
    project_files = ProjectFiles(root, project, codex.home, config, is_variable_visible)
    lines = (*users_policy.lines, *project_files.lines_on_disk())
    if edit:
        lines = tuple(dict.fromkeys(edit(lines)))
    policy = Policy(lines)

    # Turn its patterns into rules and paths.
    folders = [] if policy.scope == "project" else _usable_folders(folders)
    parents = parent_checkouts(root)
    siblings = other_worktrees(root)
    related = [*parents, *siblings, *folders]
    rules_by_line: dict[Line, list[Rule]] = {}
    for line in policy.of("deny_read"):
        rules_by_line[line] = list(_rules_of_line(line, root, project, related))
    folder_rules = _rules_of_named_folders(folders, project_files)
    every_rule = tuple(dict.fromkeys(itertools.chain(*rules_by_line.values(), folder_rules)))
    allowed = await _allowed_paths(policy, root, project)

    # Choose the commands' environment variables, and find the paths that their tools need.
    terminal = await shell.variables()
    variables = command_variables(terminal, config, pass_env) | hook_index(root)
    codex_installations = [installation(program) for program in codex.programs]
    on_path = [
        variables.get("PATH", os.defpath),
        *_bundled_program_folders(codex_installations),
        *codex.launchers_path,
    ]
    variables["PATH"] = ":".join(dict.fromkeys(on_path))
    toolchains = find_toolchains(variables, [codex.home / "skills", Path.home() / ".agents/skills"])
    needed = [*toolchains.paths, *interpreters_of(project, root)]
    needed += [folder for folder in codex_installations if not is_home_or_above(folder)]
    for checkout in (root, *folders):
        needed += [folder for folder in git_folders(checkout) if root not in folder.parents]

    # Find what to hide. Related checkouts are searched too, since the user's test command can read
    # them, and so can Codex under the `disk` scope.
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
    _require_visible_project(project, hidden.paths, rules_by_line)
    git_settings = _git_settings_with_credentials(hidden.checkouts, variables)
    private_settings = with_aliases((git_settings | toolchains.private_files) - allowed)
    denied = outermost(hidden.paths | private_settings)
    watched = _watched_rules(every_rule, hidden.matched, denied)

    # Collect the hints for the user: patterns that match nothing, and variables that are left out.
    unmatched = []
    for line, rules in rules_by_line.items():
        if not any(hidden.matched.get(rule) for rule in rules):
            unmatched.append(str(line.value))
    withheld = []
    for name in terminal:
        # `is_withheld` means that not even `pass_env` could pass the variable.
        if name not in variables and not is_withheld(name):
            withheld.append(name)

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
        project_files=project_files,
        finder=finder,
        folders=tuple(folders),
        checkouts=hidden.checkouts,
        committed=hidden.committed,
        private_settings=frozenset(private_settings),
        masked_settings=frozenset(toolchains.masked_files - allowed),
        linked=hidden.linked,
        warnings=tuple(_unset_variable_warnings(policy)),
        withheld=tuple(withheld),
        unmatched=tuple(unmatched),
    )


def _usable_folders(folders: Sequence[Path]) -> list[Path]:
    """Drop the folders that were deleted, or replaced by a symlink, since the caller named them."""
    usable = []
    for folder in folders:
        if folder.is_dir() and os.path.realpath(folder) == str(folder):
            usable.append(folder)
    return usable


def _watched_rules(
    rules: Sequence[Rule], matched: dict[Rule, list[Path]], denied: set[Path]
) -> list[Rule]:
    """Return the wildcard rules for the sandbox, split so that none matches in a denied folder."""
    watched: list[Rule] = []
    for rule in rules:
        if rule.is_watched:
            enclosing_folders = {rule.folder, *rule.folder.parents} | folders_above(matched[rule])
            watched += rule.split_to_avoid(denied & enclosing_folders)
    return watched


def _git_settings_with_credentials(
    checkouts: Sequence[Path], variables: dict[str, str]
) -> set[Path]:
    """Return the git config files that hold a credential, which `cat` or `grep -r` would print.

    Hiding them does not break git, since the git wrapper uses a config file of its own.
    """
    files = users_git_settings(variables)
    for checkout in checkouts:
        files += git_settings_files(checkout)
    return resolved(filter(holds_a_credential, files))


def _require_visible_project(
    project: Path, hidden: frozenset[Path], rules_by_line: dict[Line, list[Rule]]
) -> None:
    """Raise INVALID_POLICY if the whole project would be hidden."""
    for line, rules in rules_by_line.items():
        if any(_covers_every_name(rule, project) for rule in rules):
            raise DiscussionError(
                "INVALID_POLICY",
                f"deny_read = {line.value!r}, from {line.source}, hides the whole project. "
                "Remove it, or make it narrower.",
            )
    covering = hidden & {project, *project.parents}
    if covering:
        raise DiscussionError(
            "INVALID_POLICY",
            f"{str(min(covering))!r} is hidden from Codex, and the whole project is inside it. "
            "That folder is a known place for credentials, or the target of a symlink that "
            "deny_read matches. Move the project elsewhere, or change that deny_read pattern.",
        )


def _covers_every_name(rule: Rule, folder: Path) -> bool:
    """Return whether a rule hides everything in a folder, as "*" does.

    The test uses two made-up names with nothing in common, which no narrower pattern should match.
    """
    return rule.covers(f"{folder}/a") and rule.covers(f"{folder}/0.9")


async def _allowed_paths(policy: Policy, root: Path, project: Path) -> set[Path]:
    """Return the real paths that `allow_read` names. Relative ones start at root and project."""
    paths = set()
    for name in map(expand, policy.values("allow_read")):
        paths.add(root / name)
        paths.add(project / name)
    for path in list(paths):
        # Anyone who can commit could point a tracked symlink at one of the user's secrets.
        if await _leads_through_tracked_symlink(path, root):
            paths.remove(path)
    return resolved(paths)


async def _leads_through_tracked_symlink(path: Path, root: Path) -> bool:
    """Return whether git tracks a symlink at `path` or above it. If git fails, return True."""
    in_repository = [step for step in (path, *path.parents) if root in step.parents]
    symlinks = [literal(step.relative_to(root)) for step in in_repository if step.is_symlink()]
    if not symlinks or not root_of(root):
        return False
    try:
        tracked = await Git(root).output("ls-files", "--", *symlinks)
    except DiscussionError:  # Git refuses a path that lies beyond a symlink.
        return True
    return bool(tracked)


def _rules_of_line(line: Line, root: Path, project: Path, related: list[Path]) -> Iterator[Rule]:
    """Yield the rules for one `deny_read` line, in the project and in each related folder."""
    yield from rules_of(str(line.value), [root, project, line.folder or root])
    for folder in related:
        yield from _unwatched_rules_in(str(line.value), folder)


def _rules_of_named_folders(folders: list[Path], project_files: ProjectFiles) -> Iterator[Rule]:
    """Yield the rules from the policy files of the folders that the caller has named.

    Such a folder may be in another project, and what that project hides must stay hidden.
    """
    for folder in folders:
        root = root_of(folder) or folder
        for ancestor in (folder, *folder.parents):
            if not ancestor.is_relative_to(root):
                continue
            for line in project_files.lines(ancestor / POLICY_FILE):
                if line.key == "deny_read":
                    yield from _unwatched_rules_in(str(line.value), ancestor)


def _unwatched_rules_in(pattern: str, folder: Path) -> Iterator[Rule]:
    """Yield a pattern's rules inside `folder`. The sandbox gets their matches, not their globs."""
    for rule in rules_of(pattern, [folder]):
        if rule.folder.is_relative_to(folder) and (rule.glob or rule.folder.exists()):
            yield replace(rule, is_watched=False)


def _bundled_program_folders(codex_installations: list[Path]) -> list[str]:
    """Return the folders of the programs that ship with Codex. Its models expect `rg` to work."""
    folders = [path / "codex-path" for path in codex_installations]
    return [str(folder) for folder in folders if folder.is_dir()]


def _unset_variable_warnings(policy: Policy) -> Iterator[str]:
    """Yield a warning for each `deny_read` pattern that begins with a variable that is not set."""
    for line in policy.of("deny_read"):
        # Expanding leaves "$NAME" or "${NAME}" in place only if that variable is not set.
        unset = re.match(r"\$\{?\w+", expand(str(line.value)))
        if unset:
            yield (
                f"The deny_read pattern {line.value!r} hides nothing, because {unset[0]} is not "
                "set in this server's environment. Set it, or write the path out."
            )
