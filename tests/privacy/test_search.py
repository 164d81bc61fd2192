"""Which files are kept from commands, and what counts as the project. No Codex runs."""

import asyncio
import os
from pathlib import Path
from unittest.mock import patch

import pytest

from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.masking.masker import Masker
from codex_discussion_mcp.privacy import search, walks
from codex_discussion_mcp.privacy.environment import is_visible
from codex_discussion_mcp.privacy.secrets import can_be_masked, holds_a_credential
from codex_discussion_mcp.privacy.watch import SecretWatch
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.settings import Settings
from made_up_keys import GITHUB, PRIVATE_KEY
from policies import access_of
from traps import write


async def hidden_in(user, **flags):
    access = await access_of(user.project, **flags)
    inside = (path for path in access.hidden if path.is_relative_to(user.project))
    return sorted(str(path.relative_to(user.project)) for path in inside)


async def test_no_files_content_is_searched(user, git):
    write(user.project / "notes.txt", GITHUB)
    write(user.project / "logs/a", PRIVATE_KEY)
    assert await hidden_in(user) == []


async def test_a_file_with_a_secrets_name_is_hidden_unless_it_is_committed(user, git):
    write(user.project / "a/.env", "")
    assert await hidden_in(user) == ["a/.env"]
    git("add", ".")
    assert await hidden_in(user) == ["a/.env"]
    git("commit", "-qm", "a fixture")
    assert await hidden_in(user) == []
    git("rm", "-q", "--cached", "a/.env")
    assert await hidden_in(user) == ["a/.env"]


async def test_a_repeated_search_reads_only_what_has_changed(user, git, monkeypatch):
    monkeypatch.setattr(walks, "SETTLED_NANOSECONDS", 0)
    for name in ("a/b/plain", "c/plain"):
        write(user.project / name, "")
    assert await hidden_in(user, deny_read=["*.db"]) == []
    await asyncio.sleep(0.02)  # For the file system's clock.
    for name in ("a/b/.env", "a/b/x.db"):
        write(user.project / name, "")
    with patch("os.scandir", wraps=os.scandir) as scandir:
        assert await hidden_in(user, deny_read=["*.db"]) == ["a/b/.env", "a/b/x.db"]
    read = {Path(call.args[0]) for call in scandir.call_args_list}
    assert {path for path in read if user.project in path.parents} == {user.project / "a/b"}


def test_a_folder_that_has_just_changed_is_read_again(user):
    cached = walks.CachedWalk(user.project, lambda _: True)
    first, second = (next(iter(list(cached.listings()))) for _ in range(2))
    assert first is not second


async def test_many_repositories_start_no_git_while_nothing_changes(user, git):
    for number in range(40):
        git("init", "-q", f"part{number}")
    watch = SecretWatch(await access_of(user.project), Masker(), None)
    assert len((await watch.look()).checkouts) == 41
    with patch("codex_discussion_mcp.git.command.run_program") as run_program:
        await access_of(user.project)
        await watch.look()
    assert not run_program.called


async def test_a_tree_that_is_too_large_to_search_is_refused(user, git, monkeypatch):
    monkeypatch.setattr(search, "MAX_ENTRIES", 4)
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
        ('[env]\nEDITOR = "vim"', False),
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


@pytest.mark.parametrize(
    ("text", "can"),
    [
        ('[env]\nAPI_TOKEN = "long-enough-1"', True),
        (f"//registry.example.invalid/:_authToken={GITHUB}\n", True),
        ("index-url = https://me:abc@example.invalid/simple", True),
        ('[env]\nAPI_TOKEN = "long-enough-1"\nOTHER_TOKEN = "abc"', False),
        ("index-url = https://a-bare-token@example.invalid/simple", False),
        ("extraheader = AUTHORIZATION: basic abc", False),
    ],
)
def test_a_tools_settings_are_readable_only_if_each_credential_is_masked(user, text, can):
    write(user.root / "settings", text)
    assert can_be_masked(user.root / "settings") == can


def test_a_nix_shells_compiler_gets_its_variables():
    for tool in ("CC", "BINTOOLS"):
        assert is_visible(f"NIX_{tool}_WRAPPER_TARGET_HOST_x86_64_unknown_linux_gnu", Config(), [])
    assert not is_visible("NIX_CONFIG", Config(), [])  # It can hold access tokens.
