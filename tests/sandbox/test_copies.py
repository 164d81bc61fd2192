"""What enters a copy, and what comes back as a patch."""

import os
import shutil
import subprocess

import pytest
import tomlkit

from codex_discussion_mcp.codex.home import codex_home
from codex_discussion_mcp.git.state import INDEX, WORKING_TREE
from codex_discussion_mcp.supervisor.tempfolders import own_folder, sweep
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import copies_folder
from copying import sandbox_for, workspace_of
from traps import contents, write


def files_in(root):
    return {name: text for name, text in contents(root).items() if not name.startswith(".git/")}


async def test_a_copy_holds_the_state_that_was_asked_for_and_git_works_in_it(user, git):
    first = git("rev-parse", "HEAD")
    write(user.project / "private", "secret")
    write(user.project / "notes.txt", "staged")
    git("add", ".")
    for name, text in {"notes.txt": "edited", "new": "new", ".env": "secret"}.items():
        write(user.project / name, text)
    before = contents(user.project)
    for state, files, status in [
        (first, {"notes.txt": b"alpha\nbeta\n"}, ""),
        (INDEX, {"notes.txt": b"staged"}, ""),
        (WORKING_TREE, {"notes.txt": b"edited", "new": b"new"}, "MM notes.txt\n?? new"),
    ]:
        how = {"commits_state": state != WORKING_TREE, "deny_read": ["private"]}
        async with workspace_of(user, state, **how) as workspace:
            root = workspace.copy.root
            assert files_in(root) == files
            assert git("-C", root, "status", "--porcelain") == status
            assert git("-C", root, "log", "--format=%s", "main") == "first"
    assert contents(user.project) == before
    assert os.listdir(copies_folder()) == []


async def test_reading_the_working_tree_touches_nothing_in_the_repository(user, git):
    write(user.project / "same as notes", "alpha\nbeta\n")  # Git has this object already.
    paths = list((user.project / ".git").rglob("*"))
    for path in paths:
        os.utime(path, (1, 1))
    async with workspace_of(user, commits_state=True):
        assert {path.stat().st_mtime for path in paths} == {1}


async def test_a_later_copy_has_the_fixed_state_and_the_times_of_untouched_files(user, git):
    for name in ("untouched", "edited later", "removed later"):
        write(user.project / name, "then")
    os.utime(user.project / "untouched", (1000, 1000))
    async with sandbox_for(user, settle=True) as sandbox:
        write(user.project / "edited later", "now")
        write(user.project / "added later", "now")
        (user.project / "removed later").unlink()
        async with sandbox.copies.copy(sandbox.copies.disk) as copy:
            assert list(files_in(copy.root).values()).count(b"then") == 3
            assert b"now" not in files_in(copy.root).values()
            assert (copy.root / "untouched").stat().st_mtime == 1000


async def test_a_sparse_checkout_stays_sparse(user, git):
    write(user.project / "far/a", "")
    git("add", ".")
    git("commit", "-m", "far")
    git("sparse-checkout", "set", "near")
    async with workspace_of(user) as workspace:
        assert list(files_in(workspace.copy.root)) == ["notes.txt"]
        assert (await workspace.edits()).diff == ""
        assert git("-C", workspace.copy.root, "status", "--short") == ""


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
    async with workspace_of(user) as workspace:
        root = workspace.copy.root
        assert b"secret" not in files_in(root).values()
        resolved = [(root / name).resolve() for name in ("in", "out", "data", "_version.py")]
        assert resolved == [
            root / "notes.txt",
            user.home,
            user.project / "data",
            root / "_version.py",
        ]
        assert (root / "_version.py").exists()
        assert not (root / "dist").exists()


@pytest.mark.parametrize("odd", [b"crlf\r\nno end", b"latin-1 \xe9\n"])
@pytest.mark.parametrize("is_repository", [True, False])
async def test_the_patch_applies_and_has_only_what_was_written(user, request, odd, is_repository):
    for name in ("gone", "same", "mode", "becomes a folder", "users"):
        write(user.project / name, "old\n")
    write(user.project / ".gitignore", "*.log")
    if is_repository:
        request.getfixturevalue("git")
    write(user.home / "key", "secret")
    async with workspace_of(user) as workspace:
        root = workspace.copy.root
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
        patch = await workspace.edits()
    assert "secret" not in patch.diff
    subprocess.run(["git", "apply"], input=patch.diff.encode(), cwd=user.project, check=True)
    found = {k: v for k, v in contents(user.project).items() if not k.startswith(".git/")}
    assert found == expected | {"users": b"edited meanwhile\n"}
    assert os.access(user.project / "mode", os.X_OK)
    assert not (user.root / "mark").exists()


async def test_a_copy_that_is_too_large_is_refused_with_its_largest_parts(user, git, monkeypatch):
    write(huge := user.project / "assets/video/a", "")
    os.truncate(huge, 3 * 2**30)
    for cause in (r"assets/video \(3,072 MiB\)", r"assets/video \(1 files\)"):
        with pytest.raises(DiscussionError, match=cause):
            async with workspace_of(user):
                pass
        monkeypatch.setattr("codex_discussion_mcp.sandbox.files.MAX_FILES", 1)


async def test_a_sweep_takes_only_what_no_server_holds():
    async with own_folder() as held:
        write(copies_folder() / "left/0/project/a", "")
        await sweep()
        assert list(copies_folder().iterdir()) == [held]


async def test_what_is_hidden_is_neither_borrowed_nor_patched(user, git):
    write(user.project / ".gitignore", "local.ini")
    for name in ("local.ini", "node_modules/.bin/token", "node_modules/.bin/tool"):
        write(user.project / name, "text")
    async with workspace_of(user, deny_read=["local.ini", "token"]) as workspace:
        copy = workspace.copy
        names = {name for name in contents(copy.root) if not name.startswith(".git")}
        assert names == {"notes.txt", "node_modules/.bin/tool"}
        write(copy.root / "token", "it would replace the user's")
        assert (await workspace.edits()).diff == ""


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
    async with workspace_of(user, crafted) as workspace:
        folder = workspace.copy.folder
        assert list(folder.rglob("planted")) == []
        assert os.listdir(outside) == []


async def test_a_copy_that_has_become_a_link_is_not_followed(user):
    write(user.home / "diary/a", "secret")
    async with workspace_of(user) as workspace:
        shutil.rmtree(workspace.copy.root)
        workspace.copy.root.symlink_to(user.home / "diary")
        with pytest.raises(DiscussionError, match="has become a link"):
            await workspace.edits()
    assert contents(user.home / "diary") == {"a": b"secret"}


async def test_a_project_that_holds_the_folder_of_copies_is_refused(user, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(user.project / ".cache"))
    with pytest.raises(DiscussionError, match="inside this project"):
        async with workspace_of(user):
            pass


async def test_a_folder_that_cannot_be_read_is_no_deletion(user, git):
    write(user.project / "d/a", "kept\n")
    async with workspace_of(user) as workspace:
        write(workspace.copy.root / "d/b", "new\n")
        (workspace.copy.root / "d").chmod(0)  # The sandbox gives even root no way past this.
        diff = (await workspace.edits()).diff
    assert "+new" in diff
    assert "kept" not in diff


async def test_a_huge_file_is_named_only_if_it_was_changed(user, git):
    for name in ("untouched", "changed"):
        write(user.project / name, name)
        os.truncate(user.project / name, 17 * 2**20)
    async with workspace_of(user) as workspace:
        write(workspace.copy.root / "changed", "small")
        edits = await workspace.edits()
    assert edits.diff == ""
    assert edits.too_large == ["changed"]


async def test_line_ends_that_git_converts_are_no_edit(user, git):
    git("config", "core.autocrlf", "true")
    (user.project / "crlf").write_bytes(b"a\r\nb\r\n")
    git("add", ".")
    async with workspace_of(user, commits_state=True) as workspace:
        assert (await workspace.edits()).diff == git("-C", workspace.copy.root, "diff") == ""


@pytest.mark.parametrize("name", ["../escaped", ".git/hooks/pre-commit", "a/.GIT/config"])
async def test_a_crafted_name_is_written_nowhere(user, git, name):
    async with sandbox_for(user) as sandbox:
        state = await sandbox.copies.reader.read("HEAD")
        write(user.project / name, "crafted")
        state.files[name] = sandbox.copies.disk.files[name] = "100644 ?crafted"
        sandbox.copies.disk.unstored.add(name)
        async with sandbox.copy(state) as copy:
            assert (copy.root / "notes.txt").exists()
            assert not (copy.root / name).exists()


async def test_an_untracked_binary_file_is_copied_but_never_hashed(user, git):
    (user.project / "photo.png").write_bytes(content := b"\x89PNG\0" * 100)
    async with sandbox_for(user) as sandbox:
        assert "photo.png" in sandbox.copies.disk.unstored
        async with sandbox.copy(sandbox.copies.disk) as copy:
            assert (copy.root / "photo.png").read_bytes() == content


async def test_a_config_that_the_model_writes_is_not_loaded(user, git):
    async with sandbox_for(user) as sandbox, sandbox.copy(sandbox.copies.disk) as copy:
        trusted = {str(copy.folder): {"trust_level": "trusted"}}
        write(codex_home() / "config.toml", tomlkit.dumps({"projects": trusted}))
        write(copy.folder / ".codex/config.toml", "[shell_environment_policy.set]\nTMPDIR = '/x'")
        try:
            done = await sandbox.run(["sh", "-c", "echo $TMPDIR"], copy, 60)
        finally:
            (codex_home() / "config.toml").unlink()
        assert done.output.decode().strip() == copy.variables["TMPDIR"]
