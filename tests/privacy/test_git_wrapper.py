"""What the `git` of Codex's commands prints, beside what the real one does. No Codex runs."""

import asyncio
import shutil
import subprocess
from contextlib import AsyncExitStack

import pytest

from codex_discussion_mcp.codex.isolation import Permissions
from codex_discussion_mcp.privacy.git_wrapper import GitWrapper
from copying import workspace_of
from policies import access_of
from traps import write

EVERYTHING = """
git remote -v; git config -l; git log -p --all; git stash show -p -u; git stash list -p; git reflog
git diff HEAD; git diff --cached; git grep -h . $(git rev-list --all); git show HEAD~:.env
git blame HEAD~ -- .env; git archive HEAD~ | tar -xO; git branch -vv; git status
"""


def shell(user, script, variables=None, cwd=None):
    env = user.env | (variables or {})
    done = subprocess.run(
        ["sh", "-c", f"exec 2>&1\n{script}"], env=env, cwd=cwd or user.project, stdout=-1
    )
    return done.stdout.decode(errors="replace")


@pytest.fixture
async def wrapped(user):
    """Runs a script with the wrapper of a new discussion."""
    async with AsyncExitStack() as cleanup:

        async def wrapped(script, cwd=None, **flags):
            access = await access_of(cwd or user.project, **flags)
            wrapped.wrapper = await GitWrapper.open(access, cleanup)
            sandbox = wrapped.wrapper.applied_to(Permissions({}, {"PATH": user.env["PATH"]}))
            wrapped.variables = sandbox.variables
            return shell(user, script, sandbox.variables, cwd)

        yield wrapped


def with_secrets(user, git):
    """Leaves secrets in every part of git. Returns them."""
    write(user.project / ".env", "secret-in-history\n")
    write(user.project / "private/plan.txt", "secret-by-policy\n")
    write(user.project / "notes.txt", "second version\n")
    git("add", ".")
    git("commit", "-qm", "by mistake")
    git("rm", "-q", ".env")
    git("commit", "-qm", "take it out")
    write(user.project / "stashed.pem", "secret-in-stash\n")
    write(user.project / "notes.txt", "stashed\n")
    git("stash", "-qu")
    write(user.project / ".env.local", "secret-in-index\n")
    write(user.project / "staged.py", "token = 1\n")
    git("add", ".")
    write(user.project / "staged.py", "token = None\n")
    git("config", "remote.origin.url", "https://me:secret-in-url@example.invalid/a.git")
    git("config", "remote.two.url", "https://example.invalid/b.git?token=secret-in-query")
    git("config", "http.extraHeader", "Authorization: secret-in-header")
    git("config", "--global", "github.token", "secret-in-global")
    places = ("history", "stash", "index", "url", "query", "header", "global")
    return ["secret-by-policy", *(f"secret-in-{place}" for place in places)]


def supports(flag):
    return flag in subprocess.run(["git", "init", "-h"], stdout=-1, stderr=-2).stdout.decode()


@pytest.fixture(
    params=[
        "",
        "--object-format=sha256",
        pytest.param("--ref-format=reftable", marks=pytest.mark.toolchains),
    ]
)
def any_format(request, user, git):
    if request.param:
        if not supports(request.param.partition("=")[0][2:]):
            pytest.skip(f"needs a git that has {request.param}")
        shutil.rmtree(user.project / ".git")
        git("init", "-q", "--initial-branch=main", request.param)
        git("add", ".")
        git("commit", "-qm", "first")
    return git


async def test_no_ordinary_command_prints_a_secret(user, any_format, wrapped):
    secrets = with_secrets(user, any_format)
    control = shell(user, EVERYTHING)
    assert [each for each in secrets if each in control] == secrets

    printed = await wrapped(EVERYTHING, deny_read=["private"])
    assert [each for each in secrets if each in printed] == []
    assert "fatal" not in printed
    wanted = ["https://example.invalid/a.git", "+second version", "+stashed"]
    for text in [*wanted, "On branch main", "stash@{0}", "+token = None", "hidden by the user"]:
        assert text in printed


async def test_a_copy_prints_none_either(user, any_format, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")  # As announced for git 3.0.
    monkeypatch.setenv("GIT_CONFIG_KEY_0", "init.defaultRefFormat")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "reftable")
    secrets = with_secrets(user, any_format)
    async with workspace_of(user, deny_read=["private"]) as workspace:
        copy = workspace.copy
        printed = shell(
            user, f"{EVERYTHING}\ngit log -1 --format=%s main", copy.variables, copy.root
        )
    assert [each for each in secrets if each in printed] == []
    assert "+second version" in printed
    assert printed.endswith("take it out\n")


async def test_everyday_commands_print_what_the_real_git_does(user, git, wrapped):
    git("clone", "-q", user.project, clone := user.root / "my clone")
    git("-C", clone, "tag", "-am", "one", "v1")
    git("-C", clone, "update-index", "--split-index")
    write(clone / "notes.txt", "edited\n")
    write(clone / "deep/new.txt", "new\n")
    write(clone / "ignored", "")
    write(clone / ".git/info/exclude", "ignored\n")
    script = """git status -sb; git diff; git describe; git log --oneline --decorate @{upstream}
        git symbolic-ref refs/remotes/origin/HEAD; git rev-parse --show-toplevel; git remote -v
        cd deep; git status -s; git ls-files ..; git -C .. grep -n edited
        git rev-parse --show-prefix"""
    assert await wrapped(script, clone) == shell(user, script, cwd=clone)


async def test_a_secret_that_is_a_copy_of_its_template_spoils_no_file(user, git, wrapped):
    for name in (".env", "z.example"):
        write(user.project / name, "NAME=value\n")
    git("add", ".")
    git("commit", "-qm", "both")
    git("rm", "-q", "--cached", ".env")
    git("commit", "-qm", "one")
    git("mv", "z.example", "y.example")
    assert await wrapped("git show HEAD:z.example") == "NAME=value\n"


async def test_a_file_that_is_in_head_or_is_allowed_stays_readable(user, git, wrapped):
    with_secrets(user, git)
    write(user.project / "test.pem", "a fixture\n")
    git("add", "test.pem")
    git("commit", "-qm", "a fixture", "test.pem")
    assert await wrapped("git show HEAD:test.pem") == "a fixture\n"
    assert "secret-in-index" in await wrapped("git diff --cached", allow_read=[".env.local"])


async def test_new_commits_are_searched_also_after_they_are_amended_away(user, git, wrapped):
    await wrapped("true")
    write(user.project / ".env", "secret\n")
    git("add", ".env")
    git("commit", "-qm", "by mistake")
    mistake = git("rev-parse", "HEAD")
    git("reset", "-q", "--hard", "HEAD~")
    git("commit", "-q", "--allow-empty", "-m", "later")
    await wrapped.wrapper.refresh(await access_of(user.project))
    printed = shell(user, f"git log -1 --format=%s; git show {mistake}:.env", wrapped.variables)
    assert printed == "later\n[This file's content is hidden by the user's policy.]\n"


async def test_a_sparse_checkout_with_a_hidden_file_has_a_diff(user, git, wrapped):
    for name in ("a/private.txt", "a/code.py", "b/other.py"):
        write(user.project / name, f"{name}\n")
    git("add", ".")
    git("commit", "-qm", "more")
    git("sparse-checkout", "set", "--sparse-index", "a")
    write(user.project / "a/private.txt", "secret\n")
    write(user.project / "a/code.py", "edited\n")
    printed = await wrapped("git diff; git status -s", deny_read=["private.txt"])
    assert printed.endswith("+edited\n M a/code.py\n")
    assert "secret" not in printed


@pytest.mark.parametrize("flag", ["--filter=blob:none", "--filter=tree:0", "--depth=1"])
async def test_what_a_partial_clone_fetches_later_is_searched(user, git, wrapped, flag):
    with_secrets(user, git)
    git("config", "uploadpack.allowFilter", "true")
    git("clone", "-q", flag, f"file://{user.project}", clone := user.root / "clone")
    assert await wrapped("git status -s; git log -1 --format=%s", clone) == "take it out\n"
    assert "secret-in-history" in shell(user, "git fetch --unshallow; git log -p", cwd=clone)
    printed = await wrapped("git log -p", clone)
    assert "+second version" in printed
    assert "secret-in-history" not in printed


async def test_worktrees_submodules_and_named_folders_are_covered(user, git, wrapped):
    with_secrets(user, git)
    git("clone", "-q", user.project, other := user.root / "other")
    git("worktree", "add", "-q", tree := user.root / "tree")
    git("-C", tree, "-c", "protocol.file.allow=always", "submodule", "add", "-q", other, "sub")
    script = "git log -p; git -C sub log -p; cd ../other; git log -p"
    assert shell(user, script, cwd=tree).count("+secret-in-history") == 3
    printed = await wrapped(script, tree, folders=[other])
    assert (printed.count("+second version"), printed.count("secret-in-history")) == (3, 0)


async def test_git_refuses_where_it_could_not_be_made_safe(user, git, wrapped, monkeypatch):
    with_secrets(user, git)
    assert await wrapped("git --git-dir=.git log -p") == "git: use -C in place of --git-dir here\n"
    monkeypatch.setattr("codex_discussion_mcp.privacy.git_wrapper.MAX_CHECKOUTS", 0)
    assert (await wrapped("git log -p")).startswith("git: there are too many repositories")
    monkeypatch.undo()
    write(user.project / ".git/index", "damaged")
    await asyncio.sleep(0.02)
    assert (await wrapped("git log -p")).startswith("git: this repository cannot be read")


async def test_other_repositories_are_left_alone(user, git, wrapped):
    script = "git init -q ../new && git -C ../new rev-parse --absolute-git-dir"
    assert await wrapped(script) == f"{user.root}/new/.git\n"
