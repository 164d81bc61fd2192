"""Applies a policy to the disk as it is now. This runs before every turn."""

import asyncio
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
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
from codex_discussion_mcp.privacy.patterns import (
    Rule,
    Walk,
    expand,
    matches,
    rules_of,
    without_prompts,
)
from codex_discussion_mcp.privacy.policy import ENCRYPTED, Line, Policy, PolicyEdit, user_policy
from codex_discussion_mcp.privacy.project import POLICY_FILE, ProjectFiles
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.privacy.search import Found, Search
from codex_discussion_mcp.privacy.secrets import (
    credential_stores,
    git_settings_files,
    holds_a_credential,
    users_git_settings,
)
from codex_discussion_mcp.privacy.toolchains import find_toolchains, interpreters_of
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import (
    hooks_folder,
    identity,
    is_home_or_above,
    other_paths,
    outermost,
    store_folder,
)
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import is_utf8, one_line

MAX_LOOKS_FOR_LINKS = 100  # In each hidden folder.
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
    matched = await asyncio.to_thread(matches, every_rule) if every_rule else {}
    allowed = await _allowed_paths(policy, root, project)
    terminal = await shell.variables()
    stores = _resolved(credential_stores(codex.home, terminal))
    search = await _search(root, project, [*folders, *allowed], every_rule, stores)
    # The user's tests can read these, and so can Codex under the `disk` scope.
    for checkout in (*parents, *siblings):
        await search.add_by_name(checkout, None if checkout in parents else SIBLING_DEPTH)
    found = search.found

    builtin = stores | _resolved([*found.secrets, *map(Path, policy.values(ENCRYPTED))])
    hidden = {part for path in builtin for part in _all_but(path, allowed)}
    hidden |= _resolved(path for paths in matched.values() for path in paths)
    hidden |= {rule.folder for rule in every_rule if not rule.glob}  # It may appear in the turn.
    # Always, even if it is missing: without a denial, a saved rule lets a command out.
    hidden.add(Path(os.path.realpath(codex.home / "auth.json")))
    hidden.add(Path(os.path.realpath(store_folder(codex.home))))
    hidden |= _resolved([hooks_folder()])
    linked, links = await asyncio.to_thread(_hard_links, hidden, root)
    hidden = _under_every_name(hidden | (links - allowed))
    _require_visible(project, hidden, rules)

    variables = command_variables(terminal, config, passed) | hook_index(root)
    programs = [installation(program) for program in codex.programs]
    variables["PATH"] = ":".join([variables.get("PATH", os.defpath), *_helpers(programs)])
    toolchains = find_toolchains(variables, [codex.home / "skills", Path.home() / ".agents/skills"])
    needed = [*toolchains.paths, *interpreters_of(project, root)]
    needed += [program for program in programs if not is_home_or_above(program)]
    for checkout in (root, *folders):
        needed += [folder for folder in git_folders(checkout) if root not in folder.parents]

    with_keys = found.with_keys | toolchains.private_settings
    with_keys |= _git_settings_with_credentials(found.checkouts, variables)
    with_keys = _under_every_name(with_keys - allowed)
    unsearched = _under_every_name(found.unsearched - allowed)
    denied = outermost(hidden | with_keys | unsearched)
    access = ReadAccess(
        project=project,
        root=root,
        policy=policy,
        scope=policy.scope,
        hidden=frozenset(hidden),
        rules=every_rule,
        watched=tuple(
            piece
            for rule in every_rule
            if rule.is_watched
            for piece in rule.around(denied & _above([rule.folder / "_", *matched[rule]]))
        ),
        allowed=tuple(sorted(allowed)),
        needed=tuple(dict.fromkeys(needed)),
        variables=variables,
        project_files=files,
        folders=tuple(folders),
        checkouts=tuple(found.checkouts),
        committed=frozenset(found.committed),
        with_keys=frozenset(with_keys),
        unsearched=frozenset(unsearched),
        linked=frozenset(linked - set(map(identity, allowed))),
        withheld=tuple(n for n in terminal if n not in variables and not is_withheld(n)),
        unmatched=tuple(str(k.value) for k, v in rules.items() if not any(map(matched.get, v))),
    )
    return replace(access, warnings=(*_unset_variables(policy), *_warnings(access, found)))


def _still_usable(folders: Sequence[Path]) -> list[Path]:
    """A folder from an earlier turn may be gone, or have become a link to another."""
    return [each for each in folders if each.is_dir() and os.path.realpath(each) == str(each)]


async def _search(
    root: Path, project: Path, further: list[Path], rules: Sequence[Rule], stores: set[Path]
) -> Search:
    def is_denied(folder: str) -> bool:
        return Path(folder) in stores or any(rule.covers(folder) for rule in rules)

    search = Search(project, is_denied)
    await search.add(root)
    for folder in sorted(filter(os.path.isdir, further)):
        if stores.isdisjoint((folder, *folder.parents)):  # The user has freed that store by name.
            await search.add(folder)
    return search


def _git_settings_with_credentials(checkouts: list[Path], variables: dict[str, str]) -> set[Path]:
    """Git's wrapper needs none of these files, but `cat` and `grep -r` would print them."""
    files = users_git_settings(variables)
    for checkout in checkouts:
        files += git_settings_files(checkout)
    return _resolved(filter(holds_a_credential, files))


def _under_every_name(paths: set[Path]) -> set[Path]:
    if not paths:
        return set()
    return outermost(set(map(_nameable, {*paths, *other_paths(paths)})))


def _require_visible(project: Path, hidden: set[Path], rules: dict[Line, list[Rule]]) -> None:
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


def _warnings(access: ReadAccess, found: Found) -> Iterator[str]:
    causes = {
        "hold an uncommitted key": found.with_keys & access.with_keys,
        "are too large to search for keys": found.unsearched & access.unsearched,
    }
    for cause, paths in causes.items():
        shown = sorted(path for path in paths if not access.hides_name(str(path)))
        names = one_line(", ".join(os.path.relpath(path, access.project) for path in shown), 250)
        if names:
            yield f"Kept from Codex's commands, as they {cause} (see --allow-read): {names}"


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
    alike = (Path(e.path) for e in Walk(root, enters=without_prompts()) if e.inode() in inodes)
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


def _unset_variables(policy: Policy) -> Iterator[str]:
    for line in policy.of("deny_read"):
        unset = re.match(r"\$\{?\w+", expand(str(line.value)))
        if unset:
            yield f"The pattern {line.value!r} hides nothing: {unset[0]} is not set here."
