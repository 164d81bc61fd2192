"""What is to be reviewed, in every state in which people keep repositories."""

import os
import shutil
import subprocess

import pytest

from codex_discussion_mcp.review.change import coverage
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.errors import DiscussionError
from policies import subject_of
from traps import contents, write


@pytest.fixture
def resolved(user):
    return lambda folder=user.project, **target: subject_of(folder, **target)


@pytest.fixture
def files(resolved):
    async def files(*folder, **target):
        review_input = await resolved(*folder, **target)
        return dict(
            zip(
                (p.name for p in review_input.diffs),
                review_input.change.files.values(),
                strict=True,
            )
        )

    return files


def unseen(review_input):
    return {each.path: each.reason + "!" * each.rules_out_clean for each in review_input.unseen}


def text_of(review_input):
    return "".join(piece.text for piece in review_input.diffs)


def commit_all(git):
    git("add", "--all")
    git("commit", "-qm", "more")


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
    uncommitted = {"app/staged": "A", "new [1]": "A", "notes.txt": "M"}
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
        "../new [1]": "A",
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
    await fails(resolved(staged=True, deny=["*.txt"]), r"notes.txt \(hidden\)", "nothingToReview")
    await fails(resolved(paths=["typo"]), "there is no 'typo'")
    await fails(resolved(paths=["../out"]), "outside")
    await fails(resolved(user.home), "not a git repository")
    await fails(resolved(range="main"), "A..B")
    await fails(resolved(base=git("commit-tree", "-m", "orphan", "HEAD^{tree}")), "no history")
    for ref in ("nope", "--all", "--output=x", "$(touch x)", "HEAD~1..HEAD", "a\0b"):
        await fails(resolved(base=ref), "no branch or commit")


async def test_a_failure_of_git_is_never_no_changes(user, changed, resolved, monkeypatch):
    (slow := user.root / "bin/git").parent.mkdir()
    slow.write_text(
        f'#!/bin/sh\n[ "$4" = diff-files ] && sleep 60\nexec {shutil.which("git")} "$@"'
    )
    slow.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{slow.parent}:{os.environ['PATH']}")
        patch.setattr(timing, "GIT", 0.5)
        await fails(resolved(), "took too long", "gitFailed")
        patch.setenv("PATH", str(user.home))
        await fails(resolved(), "Install it", "gitFailed")
    write(user.project / ".git/index", "torn")
    await fails(resolved(), "index file", "gitFailed")


async def test_a_lost_head_is_not_taken_for_a_first_commit(user, changed, resolved):
    head = changed("rev-parse", "HEAD")
    (user.project / ".git/objects" / head[:2] / head[2:]).unlink()
    await fails(resolved(), "git fsck", "gitFailed")


async def test_a_damaged_commit_is_not_taken_for_a_wrong_name(user, changed, resolved):
    head = changed("rev-parse", "HEAD")
    (path := user.project / ".git/objects" / head[:2] / head[2:]).unlink()
    path.write_text("torn")
    await fails(resolved(commit="HEAD"), "` said: error: inflate", "gitFailed")


async def test_a_damaged_history_is_not_taken_for_an_unrelated_one(user, changed, resolved):
    changed("branch", "old")
    changed("commit", "-qam", "second")
    lost = changed("rev-parse", "HEAD")
    changed("commit", "-q", "--allow-empty", "-m", "third")
    (user.project / ".git/objects" / lost[:2] / lost[2:]).unlink()
    await fails(resolved(base="old"), "merge-base` said", "gitFailed")


async def test_the_outline_tells_what_happened_to_each_file(user, git, files):
    write(user.project / "gone", "other text\n")
    commit_all(git)
    git("mv", "notes.txt", "moved")
    git("rm", "-q", "gone")
    assert await files() == {"moved": "R", "gone": "D"}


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
    assert await files() == {".gitattributes": "A", "notes.txt": "M"}
    assert not (user.root / "mark").exists()


async def test_unborn_conflicted_and_nested_repositories(user, changed, resolved, files):
    changed("init", "-q", unborn := user.root / "unborn")
    write(unborn / "a", "")
    assert await files(unborn) == {"a": "A"}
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
    assert await files(unborn) == {"a": "A", "sub/notes.txt": "M"}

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
    assert found.change.old == first
    assert "main@{upstream}" in found.warnings[0]


async def test_the_repositorys_config_cannot_name_another_working_tree(user, changed, files):
    write(user.home / "diary", "")
    changed("config", "core.worktree", user.home)
    assert "diary" in changed("status", "--porcelain")
    assert await files() == {"notes.txt": "M"}


async def test_looking_for_changes_leaves_the_index_alone(user, git, files):
    write(user.project / "new", "")
    os.utime(user.project / "notes.txt", (0, 0))
    before = (index := user.project / ".git/index").read_bytes()
    assert await files() == {"new": "A"}
    assert index.read_bytes() == before
    git("status")
    assert index.read_bytes() != before


async def test_a_hidden_file_is_in_no_diff_whether_it_changed_or_not(user, git, resolved):
    for name in ("vault/same", "vault/edited", "a.secret"):
        write(user.project / name, "secret-1\n")
    commit_all(git)
    for name in ("vault/edited", "src/vault/loader.py", "z"):
        write(user.project / name, "secret-2\n" if "vault" in name else "plain\n")
    review_input = await resolved(deny=["vault", "*.secret"])
    assert "+plain" in text_of(review_input)
    assert "secret-" not in text_of(review_input)
    assert unseen(review_input) == {"vault/edited": "hidden", "src/vault/loader.py": "hidden"}


async def test_neither_attributes_nor_config_change_the_diff(user, changed, resolved):
    plain = text_of(await resolved())
    for key, value in {"noprefix": "true", "context": "0", "external": "false"}.items():
        changed("config", "--global", f"diff.{key}", value)
        changed("config", f"diff.{key}", value)
    write(user.project / ".gitattributes", "*.txt -diff linguist-generated\n")
    assert plain in text_of(await resolved())


async def test_each_kind_of_file_that_is_not_sent_has_its_reason(user, git, resolved, monkeypatch):
    write(user.project / ".gitattributes", "made/* linguist-generated\n")
    commit_all(git)
    for name in (
        "made/api.py",
        "uv.lock",
        "env/pyvenv.cfg",
        "env/lib/a.py",
        "web/node_modules/a/b",
    ):
        write(user.project / name, "text\n")
    write(user.project / "picture", "\0")
    write(user.project / "big.py", "line\n" * 1000)
    write(user.project / "huge.py", "line\n" * 4_000_000)
    git("init", "-q", "nested")
    write(user.project / "nested/a", "")
    write(user.project / "notes.txt", "edited\n")
    monkeypatch.setattr("codex_discussion_mcp.review.change.input.MAX_DIFF_BYTES", 2000)
    review_input = await resolved()
    assert [piece.name for piece in review_input.diffs] == ["notes.txt"]
    assert unseen(review_input) == {
        **dict.fromkeys(["made/api.py", "uv.lock", "env", "web/node_modules"], "generated"),
        "picture": "binary",
        "big.py": "tooLarge!",
        "huge.py": "tooLarge!",
        "nested": "submodule",
    }


async def test_tracked_source_comes_first(user, changed, resolved):
    write(user.project / "z.py", "")
    changed("add", "z.py")
    write(user.project / "a.py", "")
    assert [piece.name for piece in (await resolved()).diffs] == ["z.py", "notes.txt", "a.py"]


async def test_a_mark_does_not_make_a_folder_of_sources_generated(user, git, files):
    write(user.project / "src/a.py", "")
    commit_all(git)
    write(user.project / "src/pyvenv.cfg", "")
    write(user.project / "src/b.py", "")
    assert "src/b.py" in await files()


@pytest.mark.parametrize("target", [{}, {"staged": True}, {"commit": "HEAD"}])
async def test_the_policies_of_both_sides_hold(user, git, resolved, target):
    write(policy := user.project / ".codex-discussion.toml", 'deny_read = ["old"]')
    commit_all(git)
    write(policy, 'deny_read = ["new"]')
    for name in ("old", "new"):
        write(user.project / name, "secret\n")
    git("add", ".")
    if "commit" in target:
        git("commit", "-qm", "policy")
        policy.unlink()
    review_input = await resolved(**target)
    assert unseen(review_input) == {"old": "hidden", "new": "hidden!"}
    assert "policies of both sides" in review_input.warnings[0]


async def test_a_change_cannot_hide_its_file_behind_a_link(user, changed, resolved):
    write(user.project / "evil.py", "")
    (user.project / "a.pem").symlink_to("evil.py")
    assert unseen(await resolved())["evil.py"] == "hidden!"


async def test_a_submodule_that_moved_is_shown_or_named(user, git, resolved):
    git("init", "-q", inner := user.project / "sub")
    for text in ("one\n", "two\n"):
        write(inner / "a", text)
        git("-C", inner, "add", ".")
        git("-C", inner, "commit", "-qm", text)
        if text == "one\n":
            commit_all(git)
    assert "-one\n+two\n" in text_of(await resolved())
    commit_all(git)
    shutil.rmtree(inner / ".git")
    assert unseen(await resolved(commit="HEAD")) == {"sub": "submodule"}


async def test_paths_go_through_links_and_a_typo_is_named(user, git, files, resolved):
    write(user.project / "real/a", "")
    (user.root / "link").symlink_to(user.project / "real")
    (user.project / "alias").symlink_to("real")
    for path in (str(user.root / "link"), "alias/a", "alias/"):
        assert "real/a" in await files(paths=[path])
    await fails(resolved(paths=["real", "raal"]), "there is no 'raal'")


async def test_only_the_repository_that_is_meant_is_reviewed(user, changed, resolved, monkeypatch):
    write(user.project / ".gitignore", "ignored")
    for name in ("workspace/.jj/repo", "ignored/inner/a", "broken/.git"):
        write(user.project / name, "")
    await fails(resolved(user.project / "workspace"), "has a .jj")
    await fails(resolved(user.project / "broken"), "has a .git")
    await fails(resolved(user.project / "ignored/inner"), "a folder that git ignores")
    monkeypatch.chdir(user.project)
    monkeypatch.setenv("GIT_DIR", str(user.home / "dotfiles.git"))
    await fails(resolved(), "GIT_DIR is")
    monkeypatch.setenv("GIT_DIR", ".git")
    assert (await resolved()).diffs


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a folder away")
@pytest.mark.parametrize("target", [{}, {"staged": True}, {"base": "main"}, {"commit": "HEAD"}])
async def test_another_users_repository_is_refused(user, changed, resolved, target):
    for folder in (user.project, user.project / ".git"):
        os.chown(folder, 12345, -1)
    await fails(resolved(**target), "dubious ownership", "gitFailed")


async def test_a_base_that_is_ahead_gets_a_hint(user, changed, resolved):
    changed("checkout", "-qb", "topic")
    commit_all(changed)
    changed("checkout", "-q", "main")
    await fails(resolved(base="topic"), r"--range HEAD\.\.topic", "nothingToReview")


async def test_a_merge_is_reviewed_without_the_other_branchs_files(user, changed, files, resolved):
    changed("checkout", "-qb", "topic")
    write(user.project / "theirs", "")
    commit_all(changed)
    changed("checkout", "-q", "main")
    write(user.project / "notes.txt", "alpha\ndelta\n")
    commit_all(changed)
    with pytest.raises(subprocess.CalledProcessError):
        changed("merge", "topic")
    write(user.project / "notes.txt", "alpha\nboth\n")
    changed("add", ".")
    assert await files(staged=True) == {"notes.txt": "M"}
    assert "merge" in (first := await resolved(staged=True)).warnings[0]
    assert (await resolved(staged=True, baseline=first.baseline)).since == []


async def test_a_rename_is_a_rename(user, git, resolved):
    write(user.project / "lib/a.py", "line\n" * 50)
    commit_all(git)
    git("mv", "lib", "tools")
    (piece,) = (await resolved()).diffs
    assert piece.old_name == "lib/a.py"
    assert piece.name == "tools/a.py"
    assert piece.changed_lines == set()


async def test_line_ends_that_git_converts_are_no_change(user, git, resolved):
    git("config", "core.autocrlf", "true")
    (user.project / "notes.txt").write_bytes(b"alpha\r\ngamma\r\n")
    assert (await resolved()).diffs[0].changed_lines == {2}


async def test_what_changed_since_a_baseline_is_a_diff(user, changed, resolved):
    before = contents(user.project / ".git")
    baseline = (await resolved()).baseline
    assert (await resolved(baseline=baseline)).since == []
    assert contents(user.project / ".git") == before
    write(user.project / "notes.txt", "alpha\ndelta\n")
    commit_all(changed)
    (piece,) = (await resolved(baseline=baseline, base="HEAD~")).since
    assert piece.text.endswith("-gamma\n+delta\n")


async def test_a_staged_file_over_the_limit_is_not_read(user, git, resolved, monkeypatch):
    monkeypatch.setattr(coverage, "MAX_STORED_BYTES", 100)
    write(user.project / "dump.sql", "insert;\n" * 20)
    git("add", "dump.sql")
    assert unseen(await resolved(staged=True)) == {"dump.sql": "tooLarge!"}


async def test_a_committed_marker_hides_no_file_beside_it(user, git, files):
    for name in ("evil/pyvenv.cfg", "evil/code.py"):
        write(user.project / name, "text\n")
    git("add", ".")
    git("commit", "-qm", "marker")
    assert "evil/code.py" in await files(commit="HEAD")
    write(user.project / "evil/more.py", "text\n")
    assert "evil/more.py" in await files()


async def test_a_new_marker_hides_no_file_in_a_folder_of_sources(user, git, files):
    write(user.project / "src/code.py", "text\n")
    git("add", ".")
    git("commit", "-qm", "sources")
    for name in ("src/pyvenv.cfg", "src/more.py"):
        write(user.project / name, "text\n")
    assert "src/more.py" in await files()
