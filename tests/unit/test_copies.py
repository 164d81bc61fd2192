"""What enters a copy, and what comes back as a patch."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from codex_discussion_mcp.codex.launch import Launch
from codex_discussion_mcp.codex.version import Version
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.folders import copies_folder
from codex_discussion_mcp.git.state import INDEX, WORKING_TREE
from codex_discussion_mcp.proofs.replay import Replayer
from codex_discussion_mcp.proofs.values import Proof
from codex_discussion_mcp.scratch import inventory
from codex_discussion_mcp.scratch.copies import open_copies
from codex_discussion_mcp.scratch.patch import patch_of
from codex_discussion_mcp.scratch.space import own_folder, sweep
from policies import access_of
from traps import contents, write


async def test_a_copy_holds_the_state_that_was_asked_for_and_git_works_in_it(user, git):
    first = git("rev-parse", "HEAD")
    write(user.project / "private", "secret")
    write(user.project / "notes.txt", "staged")
    git("add", ".")
    for name, text in {"notes.txt": "edited", "new": "new", ".env": "secret"}.items():
        write(user.project / name, text)
    before, access = contents(user.project), await access_of(user.project, deny_read=["private"])
    for state, files, status in [
        (first, {"notes.txt": b"alpha\nbeta\n"}, ""),
        (INDEX, {"notes.txt": b"staged"}, "M  notes.txt\nA  private"),
        (WORKING_TREE, {"notes.txt": b"edited", "new": b"new"}, "MM notes.txt\nA  private\n?? new"),
    ]:
        async with open_copies(access, state) as copies:
            copy = await copies.new_copy()
            assert {k: v for k, v in contents(copy.root).items() if ".git" not in k} == files
            assert git("-C", copy.root, "status", "--porcelain") == status
            assert git("-C", copy.root, "log", "--format=%s", "main") == "first"
    assert (contents(user.project), os.listdir(copies_folder())) == (before, [])


async def test_links_lead_where_they_should_and_bring_nothing_in(user, git):
    write(user.project / "moved/a", "")
    git("add", ".")
    write(user.home / "outside/a", "secret")
    subprocess.run(["rm", "-r", user.project / "moved"], check=True)
    links = {"moved": user.home / "outside", "in": user.project / "notes.txt", "out": "../home"}
    for name, target in links.items():
        (user.project / name).symlink_to(target)
    write(user.project / ".gitignore", "data/\ndist/\n_version.py")
    for name in ("data/big", "dist/stale", "_version.py"):
        write(user.project / name, "")
    async with open_copies(await access_of(user.project), WORKING_TREE) as copies:
        root = (await copies.new_copy()).root
        assert b"secret" not in (copies.folder / "snapshot").read_bytes()
        resolved = [(root / name).resolve() for name in ("in", "out", "data", "_version.py")]
        assert resolved == [
            root / "notes.txt",
            user.home,
            user.project / "data",
            root / "_version.py",
        ]
        assert ((root / "_version.py").exists(), (root / "dist").exists()) == (True, False)


@pytest.mark.parametrize("odd", [b"crlf\r\nno end", b"latin-1 \xe9\n"])
@pytest.mark.parametrize("is_repository", [True, False])
async def test_the_patch_applies_and_has_only_what_was_written(user, request, odd, is_repository):
    for name in ("gone", "same", "mode", "becomes a folder", "users"):
        write(user.project / name, "old\n")
    write(user.project / ".gitignore", "*.log")
    if is_repository:
        request.getfixturevalue("git")
    write(user.home / "key", "secret")
    async with open_copies(await access_of(user.project), WORKING_TREE) as copies:
        root = (copy := await copies.new_copy()).root
        write(user.project / "users", "edited meanwhile\n")
        (root / "gone").unlink()
        (root / "becomes a folder").unlink()
        write(root / "becomes a folder/이름 [1]", "new\n")
        write(root / "notes.txt", "alpha\nBETA\n")
        (root / "mode").chmod(0o755)
        (root / "odd").write_bytes(odd)
        (root / "binary").write_bytes(bytes(range(256)))
        (root / "link").symlink_to(user.home / "key")
        expected = {k: v for k, v in contents(root).items() if not k.startswith(".git/")}
        os.mkfifo(root / "pipe")
        for name in (
            "a.log",
            "x/__pycache__/a.pyc",
            ".pytest_cache/a",
            "node_modules/a/b",
            "build/a",
        ):
            write(root / name, "")
        write(root / ".git/config", f'[core]\nfsmonitor = "touch {user.root}/mark"')
        patch = await patch_of(copies, copy)
    assert "secret" not in patch.text
    subprocess.run(["git", "apply"], input=patch.text.encode(), cwd=user.project, check=True)
    found = {k: v for k, v in contents(user.project).items() if not k.startswith(".git/")}
    assert found == expected | {"users": b"edited meanwhile\n"}
    assert (os.access(user.project / "mode", os.X_OK), (user.root / "mark").exists()) == (
        True,
        False,
    )


async def test_a_copy_that_is_too_large_is_refused_with_its_largest_parts(user, git, monkeypatch):
    write(huge := user.project / "assets/video/a", "")
    os.truncate(huge, 3 * 2**30)
    for cause in (r"assets/video \(3,072 MiB\)", r"assets/video \(1 files\)"):
        with pytest.raises(DiscussionError, match=cause):
            async with open_copies(await access_of(user.project), WORKING_TREE):
                pass
        monkeypatch.setattr(inventory, "MAX_FILES", 1)


async def test_a_file_that_cannot_be_written_fails_the_copy_by_its_name(user, git):
    blob = git("hash-object", "-w", "notes.txt")
    git("update-index", "--add", "--cacheinfo", f"100644,{blob},{'long' * 70}")
    async with open_copies(await access_of(user.project), INDEX) as copies:
        with pytest.raises(OSError, match=r"File name too long.*longlong"):
            await copies.new_copy()


async def test_the_copy_is_written_by_nothing_that_the_project_brings(user, monkeypatch):
    monkeypatch.chdir(user.project)
    monkeypatch.setenv("PYTHONPATH", f".:{user.project}")
    write(user.project / "encodings/__init__.py", "raise SystemExit")
    assert subprocess.run([sys.executable, "-Bc", ""], capture_output=True).returncode != 0
    async with open_copies(await access_of(user.project), WORKING_TREE) as copies:
        root = (await copies.new_copy()).root
        assert contents(user.project).items() <= contents(root).items()


async def test_a_sweep_takes_only_what_no_server_holds():
    async with own_folder() as held:
        write(copies_folder() / "left/0/project/a", "")
        await sweep()
        assert list(copies_folder().iterdir()) == [held]


async def test_a_new_copy_keeps_nothing_of_the_one_before(user, monkeypatch):
    # A file from the same tick of the disk's clock as the seal would be written anew anyway.
    touch = Path.touch
    monkeypatch.setattr(Path, "touch", lambda path: (time.sleep(0.02), touch(path)))
    for name in ("untouched", "same", "edited", "mode", "linked", "folder/a", "x/a", "y/a"):
        write(user.project / name, name[:3])
    (user.project / "absolute").symlink_to(user.project / "same")
    original = contents(user.project)
    async with open_copies(await access_of(user.project), WORKING_TREE) as copies:
        spent = (await copies.new_copy()).root
        expected, inode = contents(spent), (spent / "untouched").stat().st_ino
        write(spent / "edited", "new")
        os.utime(spent / "edited", (0, 0))
        write(spent / "added", "")
        (spent / "mode").chmod(0o755)
        (spent / "linked").unlink()
        (spent / "linked").hardlink_to(spent / "same")
        (spent / "folder").rename(spent / "aside")
        (spent / "folder").symlink_to(user.project / "folder")
        for one, other in [("x", "_"), ("y", "x"), ("_", "y")]:  # This changes no file's ctime.
            (spent / one).rename(spent / other)
        root = (await copies.new_copy()).root
        assert (root / "untouched").stat().st_ino == inode
        expected["absolute"] = str(root / "same")
        assert (contents(root), spent.exists()) == (expected, False)
        assert (os.access(root / "mode", os.X_OK), (root / "same").stat().st_nlink) == (False, 1)
    assert contents(user.project) == original


async def test_a_copy_that_has_become_a_link_is_not_followed(user):
    write(user.home / "diary/a", "secret")
    async with open_copies(await access_of(user.project), WORKING_TREE) as copies:
        shutil.rmtree((copy := await copies.new_copy()).root)
        copy.root.symlink_to(user.home / "diary")
        patch = await patch_of(copies, copy)
        assert (patch.text, len(patch.left_out)) == ("", 1)
        assert not (await copies.new_copy()).root.is_symlink()
    assert contents(user.home / "diary") == {"a": b"secret"}


async def test_what_is_hidden_is_neither_borrowed_nor_patched(user, git):
    write(user.project / ".gitignore", "local.ini")
    for name in ("local.ini", "node_modules/.bin/token", "node_modules/.bin/tool"):
        write(user.project / name, "text")
    access = await access_of(user.project, deny_read=["local.ini", "token"])
    async with open_copies(access, WORKING_TREE) as copies:
        copy = await copies.new_copy()
        names = {name for name in contents(copy.root) if not name.startswith(".git")}
        assert names == {"notes.txt", "node_modules/.bin/tool"}
        write(copy.root / "token", "it would replace the user's")
        assert (await patch_of(copies, copy)).text == ""


async def test_no_commit_makes_us_write_outside_the_copy(user, git):
    def tree(*entries):
        listing = "\n".join(entries)
        return subprocess.check_output(
            ["git", "mktree"], input=listing, cwd=user.project, text=True
        ).strip()

    (outside := user.home / "outside").mkdir()
    write(user.root / "target", str(outside))
    blob = git("hash-object", "-w", user.root / "target")
    inner = tree(f"100644 blob {blob}\tplanted")
    folders = [f"040000 tree {inner}\t{name}" for name in ("..", ".GIT")]
    crafted = git("commit-tree", "-m", "crafted", tree(*folders, f"120000 blob {blob}\tapp"))
    write(user.project / "app/node_modules/a", "")  # To be borrowed where the commit has a link.
    write(user.project / "app/tracked", "")
    git("add", "app/tracked")
    async with open_copies(await access_of(user.project), crafted) as copies:
        folder = (await copies.new_copy()).folder
        assert (list(folder.rglob("planted")), os.listdir(outside)) == ([], [])


async def test_a_sandbox_that_does_not_start_is_no_failing_test(user):
    async with open_copies(await access_of(user.project), WORKING_TREE) as copies:
        replayer = Replayer(copies, Launch("false"), Version.supported("codex/0.169.0"))
        replay = await replayer.recheck(Proof(command="true", test="", fix=""))
    assert (replay.status, replay.reason) == ("inconclusive", "The sandbox did not start.")
