"""What is to be reviewed, in every state in which people keep repositories."""

import os
import shutil
import subprocess

import pytest

from codex_discussion_mcp import timing
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.review.resolving import MAX_LISTED_FILES, resolve
from codex_discussion_mcp.review.target import Target
from policies import access_of
from traps import write


@pytest.fixture
def resolved(user):
    async def resolved(folder=user.project, deny=(), **target):
        access = await access_of(folder, deny_read=deny)
        return await resolve(Target(**target), access, may_be_empty=False)

    return resolved


@pytest.fixture
def files(resolved):
    async def files(*folder, **target):
        change = (await resolved(*folder, **target)).change
        return {name: facts[0] for name, facts in change.files.items()}

    return files


async def fails(attempt, cause, kind=None):
    with pytest.raises(DiscussionError, match=cause) as raised:
        await attempt
    assert raised.value.details.get("kind") == kind


async def test_each_target_has_its_own_files(user, git, files, resolved):
    first = git("rev-parse", "HEAD")
    git("checkout", "-qb", "work")
    for name in ("one", "two"):
        write(user.project / name, name)
        git("add", name)
        git("commit", "-qm", name)
    write(user.project / "app/staged", "")
    git("add", "app")
    write(user.project / "notes.txt", "edited")
    write(user.project / "new [1]", "")
    write(user.project / ".env", "")
    uncommitted = {"app/staged": "A", "new [1]": "?", "notes.txt": "M"}
    assert await files() == uncommitted
    assert await files(staged=True) == {"app/staged": "A"}
    assert await files(base="main") == uncommitted | {"one": "A", "two": "A"}
    assert await files(commit="HEAD~1") == {"one": "A"}
    assert await files(commit=first) == {"notes.txt": "A"}
    assert (
        await files(range="main..") == await files(range="main...work") == {"one": "A", "two": "A"}
    )
    assert await files(user.project / "app", paths=["./", "../new [1]"]) == {
        "staged": "A",
        "../new [1]": "?",
    }
    assert (await resolved(base="main")).change.old == first


async def test_nothing_to_review_is_told_from_a_mistake(user, git, resolved):
    git("commit", "-q", "--allow-empty", "-m", "empty")
    (user.project / "notes.txt").touch()
    for target in ({}, {"staged": True}, {"base": "main"}, {"commit": "HEAD"}, {"range": "@~1..@"}):
        await fails(resolved(**target), "no .*changes", "nothingToReview")
    write(user.project / "notes.txt", "undone again")
    git("add", ".")
    write(user.project / "notes.txt", "alpha\nbeta\n")
    await fails(resolved(), "no uncommitted", "nothingToReview")
    await fails(resolved(staged=True, deny=["*.txt"]), "hides every changed file")
    await fails(resolved(paths=["typo"]), "there is no 'typo'")
    await fails(resolved(paths=["../out"]), "outside")
    await fails(resolved(user.home), "not a git repository")
    await fails(resolved(range="main"), "A..B")
    await fails(resolved(base=git("commit-tree", "-m", "orphan", "HEAD^{tree}")), "no history")
    for ref in ("nope", "--all", "--output=x", "$(touch x)", "HEAD~1..HEAD", "a\0b"):
        await fails(resolved(base=ref), "no branch or commit")


async def test_a_failure_of_git_is_never_no_changes(user, changed, resolved, monkeypatch):
    (slow := user.root / "bin/git").parent.mkdir()
    slow.write_text(f'#!/bin/sh\n[ "$2" = status ] && sleep 60\nexec {shutil.which("git")} "$@"')
    slow.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{slow.parent}:{os.environ['PATH']}")
        patch.setattr(timing, "GIT", 0.5)
        await fails(resolved(), "took too long", "gitFailed")
        patch.setenv("PATH", str(user.home))
        await fails(resolved(), "Install it", "gitFailed")
    write(user.project / ".git/index", "torn")
    await fails(resolved(), "index file", "gitFailed")


@pytest.mark.parametrize(
    ("option", "target", "cure"),
    [
        ("--filter=blob:none", {"base": "HEAD~1"}, "partial clone"),
        ("--depth=1", {"commit": "HEAD"}, "--deepen"),
        ("--depth=1", {"base": "origin/old"}, "--unshallow"),
    ],
)
async def test_a_clone_that_lacks_something_gets_the_cure(
    user, changed, resolved, option, target, cure
):
    changed("branch", "old")
    changed("commit", "-q", "--allow-empty", "-m", "between")
    changed("commit", "-qam", "second")
    changed("config", "uploadpack.allowFilter", "true")
    clone = user.root / "clone"
    changed("clone", "-q", option, "--no-single-branch", f"file://{user.project}", clone)
    await fails(resolved(clone, **target), cure, "gitFailed")


async def test_no_filter_runs_and_none_hides_a_change(user, changed, files):
    write(user.project / ".gitattributes", "*.txt filter=lfs")
    changed("config", "filter.lfs.clean", f"touch {user.root}/mark; exit 1")
    changed("config", "filter.lfs.required", "true")
    assert await files() == {".gitattributes": "?", "notes.txt": "M"}
    assert not (user.root / "mark").exists()


async def test_unborn_conflicted_and_nested_repositories(user, changed, resolved, files):
    changed("init", "-q", unborn := user.root / "unborn")
    write(unborn / "a", "")
    assert await files(unborn) == {"a": "?"}
    changed(
        "-C",
        unborn,
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "-q",
        "add",
        user.project,
        "sub",
    )
    changed("-C", unborn, "commit", "-qm", "first")
    write(unborn / "sub/notes.txt", "edited inside")
    assert await files(unborn) == {"a": "?", "sub/notes.txt": "M"}

    changed("stash", "-q")
    write(user.project / "notes.txt", "alpha\ndelta\n")
    changed("commit", "-qam", "second")
    with pytest.raises(subprocess.CalledProcessError):
        changed("stash", "pop")
    assert "conflicts" in (await resolved()).warnings[0]


async def test_a_base_that_is_behind_its_upstream_is_taken_as_named(user, changed, resolved):
    first = changed("rev-parse", "HEAD")
    changed("checkout", "-qb", "work")
    changed("commit", "-qam", "second")
    changed("branch", "--set-upstream-to=work", "main")
    found = await resolved(base="main")
    assert (found.change.old, "main@{upstream}" in found.warnings[0]) == (first, True)


async def test_a_huge_change_gives_a_bounded_list_and_a_warning(user, git, resolved):
    for number in range(MAX_LISTED_FILES + 1):
        (user.project / str(number)).touch()
    found = await resolved()
    assert (len(found.change.files), "too many" in found.warnings[0]) == (MAX_LISTED_FILES, True)


async def test_the_repositorys_config_cannot_name_another_working_tree(user, changed, files):
    write(user.home / "diary", "")
    changed("config", "core.worktree", user.home)
    assert "diary" in changed("status", "--porcelain")
    assert await files() == {"notes.txt": "M"}


async def test_looking_for_changes_leaves_the_index_alone(user, git, files):
    write(user.project / "new", "")
    os.utime(user.project / "notes.txt", (0, 0))
    before = (index := user.project / ".git/index").read_bytes()
    assert (await files(), index.read_bytes()) == ({"new": "?"}, before)
    git("status")
    assert index.read_bytes() != before
