"""Which files are kept from commands, and what counts as the project. No Codex runs."""

import os

import pytest

from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.privacy import search
from codex_discussion_mcp.privacy.environment import is_visible
from codex_discussion_mcp.privacy.secrets import holds_a_credential
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.settings import Settings
from made_up_keys import GITHUB, OPENAI, PRIVATE_KEY
from policies import access_of
from traps import write


async def with_keys(user, **flags):
    access = await access_of(user.project, **flags)
    inside = (path for path in access.with_keys if path.is_relative_to(user.project))
    return sorted(str(path.relative_to(user.project)) for path in inside)


async def test_a_key_is_found_in_every_kind_of_uncommitted_file(user, git):
    write(user.project / ".gitignore", "local.yml\nlogs\n")
    for name in ("edited.py", "assumed.py", "skipped.py"):
        write(user.project / name, "")
    git("add", ".")
    git("commit", "-qm", "more")
    git("update-index", "--assume-unchanged", "assumed.py")
    git("update-index", "--skip-worktree", "skipped.py")
    names = ["assumed.py", "edited.py", "local.yml", "logs/a/b", "new/메모", "skipped.py", "staged"]
    for name in names:
        write(user.project / name, PRIVATE_KEY if name == "local.yml" else GITHUB)
    git("add", "staged")
    (user.project / "utf16").write_text(GITHUB, encoding="utf-16")
    assert await with_keys(user) == [*names, "utf16"]
    assert await with_keys(user, allow_read=names) == ["utf16"]


async def test_a_committed_key_hides_no_file_but_a_further_one_does(user, git):
    write(file := user.project / "fixture.py", f"{GITHUB}\n")
    git("add", ".")
    assert await with_keys(user) == ["fixture.py"]
    git("commit", "-qm", "a fixture")
    write(file, f"{GITHUB}\nan edit\n")
    assert await with_keys(user) == []
    write(file, f"{GITHUB}\n{OPENAI}\n")
    assert await with_keys(user) == ["fixture.py"]


async def test_an_edit_that_keeps_the_size_and_time_is_seen(user):
    write(file := user.project / "plain folder", "a" * len(GITHUB))
    before = file.stat()
    assert await with_keys(user) == []
    write(file, GITHUB)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await with_keys(user) == ["plain folder"]


async def test_dependencies_are_not_searched_but_a_committed_marker_excuses_nothing(user, git):
    write(user.project / "config/pyvenv.cfg", "")
    git("add", ".")
    git("commit", "-qm", "a marker")
    write(user.project / "env/pyvenv.cfg", "")
    for name in ("env/lib/test.py", "node_modules/a/test.js", "config/local"):
        write(user.project / name, GITHUB)
    assert await with_keys(user) == ["config/local"]


async def test_what_is_too_large_to_search_is_kept_from_commands(user, git, monkeypatch):
    monkeypatch.setattr(search, "MAX_SEARCHED_FILES", 2)
    monkeypatch.setattr(search, "MAX_SEARCHED_BYTES", 100)
    write(user.project / ".gitignore", "data\n")
    write(user.project / "huge.log", "a" * 101)
    (user.project / "huge.bin").write_bytes(bytes(101))
    for number in range(3):
        write(user.project / f"data/{number}", "")
        write(user.project / f"new/{number}", "")
    access = await access_of(user.project)
    assert access.unsearched == {user.project / "data", user.project / "huge.log"}
    assert access.warnings[0].endswith("data, huge.log")


async def test_a_tree_that_is_too_large_to_search_is_refused(user, git, monkeypatch):
    monkeypatch.setattr(search, "MAX_ENTRIES", 2)
    for number in range(3):
        write(user.project / f"data/{number}/a", "")
    with pytest.raises(DiscussionError, match="--deny-read"):
        await access_of(user.project)
    assert await access_of(user.project, deny_read=["data"])


@pytest.mark.parametrize("how", ["folders", "allow_read"])
async def test_secrets_in_a_further_folder_are_hidden(user, git, how):
    other = user.root / "other"
    for name, text in {".env": "a", "deep/id_rsa": "a", "notes": GITHUB, "code.py": "a"}.items():
        write(other / name, text)
    access = await access_of(user.project, **{how: [other if how == "folders" else str(other)]})
    assert {other / ".env", other / "deep/id_rsa"} <= access.hidden
    assert other / "notes" in access.with_keys
    assert access.may_send(other / "code.py")


async def test_a_named_folder_keeps_its_own_policy_and_the_users(user):
    write(user.root / "other/.codex-discussion.toml", 'deny_read = "theirs"')
    for name in ("other/theirs", "other/mine", "project/theirs"):
        write(user.root / name, "")
    access = await access_of(user.project, folders=[user.root / "other"], deny_read=["mine"])
    hidden = [access.hides(user.root / n) for n in ("other/theirs", "other/mine", "project/theirs")]
    assert hidden == [True, True, False]


async def test_a_folder_that_has_become_a_link_is_dropped(user):
    (user.root / "other").symlink_to(user.home)
    assert (await access_of(user.project, folders=[user.root / "other"])).folders == ()


async def test_which_files_the_caller_may_attach(user, git):
    for name in ("report.md", ".env"):
        write(user.root / "other" / name, "")
    (user.project / "plan.md").symlink_to(user.root / "other/report.md")
    paths = [user.root / "other/report.md", user.root / "other/.env", user.project / "plan.md"]
    expected = {"project": [], "named": paths[:1], "disk": paths[::2]}
    for scope, allowed in expected.items():
        access = await access_of(user.project, read_scope=scope)
        assert list(filter(access.may_attach, paths)) == allowed


async def test_a_repository_of_dotfiles_is_not_the_root_of_a_project(user, git, monkeypatch):
    monkeypatch.setenv("HOME", str(user.project))
    (project := user.project / "code").mkdir()
    assert (await access_of(project)).root == project


@pytest.mark.parametrize("name", ["home", "."])
def test_the_home_folder_is_a_project_only_if_it_is_named(user, monkeypatch, name):
    monkeypatch.setenv("HOME", str(user.home))
    monkeypatch.chdir(folder := user.root / name)
    with pytest.raises(DiscussionError, match="Give cwd"):
        Settings().project()
    assert Settings().project(folder) == Settings(cwd=folder).project() == folder


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ('[remote "origin"]\n\turl = https://token@example.invalid/a', True),
        ("[http]\n\textraheader = AUTHORIZATION: basic abc", True),
        ("//registry.example.invalid/:_authToken=abc", True),
        ('[registries.mine]\ntoken = "abc"', True),
        ('[env]\nDATABASE = "abc"', True),
        ("access-tokens = github.com=abc", True),
        ("<server><password>abc</password></server>", True),
        ("export STRIPE_KEY=abc", True),
        ('[remote "origin"]\n\turl = ssh://git@example.invalid/a\n[branch "fix-token"]', False),
        ("[credential]\n\thelper = osxkeychain\n[user]\n\tsigningkey = ABC", False),
        ("<!-- <password>example</password> -->\n# token = example", False),
    ],
)
def test_a_settings_file_is_private_only_with_a_credential(user, text, holds):
    write(user.root / "settings", text)
    assert holds_a_credential(user.root / "settings") == holds


def test_a_nix_shells_compiler_gets_its_variables():
    for tool in ("CC", "BINTOOLS"):
        assert is_visible(f"NIX_{tool}_WRAPPER_TARGET_HOST_x86_64_unknown_linux_gnu", Config(), [])
    assert not is_visible("NIX_CONFIG", Config(), [])  # It can hold access tokens.
