"""Without a sandbox, these tools are the only guard."""

import asyncio
import json
import os

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from codex_discussion_mcp.masking.masker import Masker
from codex_discussion_mcp.privacy.reading import MAX_RESULT_BYTES, use_tool
from codex_discussion_mcp.util.errors import DiscussionError
from policies import access_now, access_of
from traps import write


async def used(access, tool, arguments):
    return await use_tool(access, Masker(), tool, arguments)


@pytest.fixture(scope="module")
def maze(tmp_path_factory):
    project = tmp_path_factory.mktemp("maze").resolve() / "project"
    for name in ("../out/a", "../project2/a", ".env", "vault/a", "sub/b.key", ".git/config"):
        write(project / name, "secret")
    write(project / "sub/a", "plain")
    links = {"up": "..", "env": ".env", "in": "vault", "loop": "loop", "sub/top": project}
    for name, target in (links | {"zero": "/dev/zero", "proc": "/proc/self"}).items():
        (project / name).symlink_to(target)
    os.mkfifo(project / "pipe")
    return access_now(project, deny_read=["vault"])


NAMES = "a b.key sub top up env in loop zero proc environ pipe out project project2 vault VAULT"
steps = st.sampled_from([*NAMES.split(), "..", ".", "", "~", ".env", ".git", "config", "\0"])


@given(st.lists(steps, max_size=6).map("/".join), st.booleans())
@example("sub/top/in/a", False)
@example("up/out/a", True)
@example("../project2/a", False)
@example("loop/../env", False)
@example("pipe", False)
@example(".git/config", False)
def test_no_path_leads_to_a_secret(maze, path, is_absolute):
    typed = f"{maze.project}/{path}" if is_absolute else path
    try:
        assert asyncio.run(used(maze, "read_file", {"path": typed})) == "1: plain"
    except DiscussionError as error:
        assert "secret" not in error.message  # noqa: PT017


async def test_lists_and_searches_leave_out_what_is_hidden(maze):
    assert await used(maze, "read_file", {"path": "up/project/sub/a"}) == "1: plain"
    assert await used(maze, "search_files", {"pattern": "secret|plain"}) == "sub/a:1:plain"
    assert await used(maze, "list_files", {"path": "sub"}) == "a\ntop"


async def test_every_result_is_bounded(user):
    write(user.project / "long", "x" * 50_000 + "\n" + "line\n" * 100_000)
    access = await access_of(user.project)
    for tool, arguments in [("read_file", {"path": "long"}), ("search_files", {"pattern": "."})]:
        text = await used(access, tool, arguments)
        assert len(text) < MAX_RESULT_BYTES + 100
        assert "Cut here" in text
    lines = {"path": "long", "start_line": 90_000, "end_line": 90_001}
    assert await used(access, "read_file", lines) == "90000: line\n90001: line"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"path": "image"}, "binary"), ({"path": "image", "revision": "HEAD"}, "not in")],
)
async def test_a_file_that_cannot_be_shown_is_not_shown_as_empty(user, git, arguments, cause):
    write(user.project / "image", "\0")
    with pytest.raises(DiscussionError, match=cause):
        await used(await access_of(user.project), "read_file", arguments)


async def test_git_shows_no_hidden_file_and_runs_nothing_of_the_repository(user, git):
    write(user.project / "private.txt", "secret-old")
    git("add", ".")
    git("commit", "-qm", "second")
    write(user.project / "private.txt", "secret-new")
    write(user.project / "notes.txt", "gamma\nbeta\n")
    write(user.project / ".gitattributes", "* filter=a=b diff=d")
    (marks := user.root / "marks").mkdir()
    for key in ("filter.a=b.clean", "diff.d.textconv", "diff.external", "core.fsmonitor"):
        git("config", key, f"touch '{marks}/{key}'; cat </dev/null #")
    index = (user.project / ".git/index").read_bytes()
    access = await access_of(user.project, deny_read=["private.txt"])
    shown = [
        await used(access, "git_diff", {}),
        await used(access, "git_diff", {"base": "HEAD~1", "head": "HEAD"}),
        await used(access, "git_log", {}),
        await used(access, "search_files", {"pattern": "a"}),
        await used(access, "read_file", {"path": "notes.txt", "revision": "HEAD"}),
    ]
    for sign in ("+gamma", "second", "1: alpha"):
        assert sign in str(shown)
    assert "secret" not in str(shown)
    for base in ("HEAD:private.txt", "--output=x"):
        with pytest.raises(DiscussionError):
            await used(access, "git_diff", {"base": base})
    assert os.listdir(marks) == []
    assert (user.project / ".git/index").read_bytes() == index
    git("diff")
    git("diff", "--no-ext-diff")
    assert len(os.listdir(marks)) == 4


async def test_the_log_starts_no_program_to_check_a_signature(user, git):
    header, _, message = git("cat-file", "commit", "HEAD").partition("\n\n")
    write(
        signed := user.root / "signed",
        f"{header}\ngpgsig -----BEGIN PGP SIGNATURE-----\n\n{message}",
    )
    git("update-ref", "HEAD", git("hash-object", "-w", "-t", "commit", signed))
    write(program := user.root / "gpg", '#!/bin/sh\ntouch "$0-ran"')
    program.chmod(0o755)
    git("config", "gpg.program", program)
    git("config", "log.showSignature", "true")
    assert "first" in await used(await access_of(user.project), "git_log", {})
    assert not (user.root / "gpg-ran").exists()
    git("log")
    assert (user.root / "gpg-ran").exists()


async def test_a_page_of_chinese_fits_what_codex_keeps(tmp_path):
    write(tmp_path / "a.txt", "最后一页在计算页数时被丢掉\n" * 5000)
    text = await used(await access_of(tmp_path), "read_file", {"path": "a.txt"})
    assert 30_000 < len(json.dumps(text, ensure_ascii=False).encode()) < 40_000


async def test_a_file_with_a_utf_16_mark_is_read_as_text(tmp_path):
    (tmp_path / "run.ps1").write_bytes("안녕\r\n".encode("utf-16"))
    assert await used(await access_of(tmp_path), "read_file", {"path": "run.ps1"}) == "1: 안녕"


async def test_a_wrong_argument_is_named(maze):
    with pytest.raises(DiscussionError, match="path"):
        await used(maze, "read_file", {"path": 3})
