"""A new discussion takes its project from the host's root."""

import pytest
from mcp import Client, StdioServerParameters, types

from host import COMMAND, refused
from reviews import files_in, reports
from traps import write

pytestmark = pytest.mark.slow


@pytest.fixture
def worktree(user, git):
    git("worktree", "add", "-q", "-b", "aside", tree := user.root / "작업 tree")
    write(tree / "aside.py", "a\n")
    return tree


async def test_the_hosts_root_is_asked_anew_for_each_discussion(launch, user, model, worktree):
    host = await launch(root=user.project)
    assert "warnings" not in await host.ask()
    host.root = worktree
    model.script(reports())
    assert (await host.result(await host.review()))["review"]["cwd"] == str(worktree)
    (odd := user.root / "50%25 #1?").mkdir()
    host.root = str(odd)  # A bare path.
    await host.ask()
    assert (await host.listed())[0]["cwd"] == str(odd)
    host.root = user.home
    await refused(host.start(), "INVALID_ARGUMENT")


async def test_the_root_is_asked_on_the_protocol_without_requests(user, model, worktree):
    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri=worktree.as_uri())])

    model.script(reports())
    server = StdioServerParameters(command=COMMAND, env=user.env, cwd=user.project)
    async with Client(server, list_roots_callback=roots) as client:
        assert client.protocol_version == "2026-07-28"
        await client.call_tool("discussion_review", {"wait": True})
    assert files_in(model.requests[0]) == ["aside.py"]


async def test_with_no_root_a_warning_names_the_worktree(host, user, worktree):
    assert str(user.project) in (await host.ask())["warnings"][0]
    assert "warnings" not in await host.ask(cwd=str(worktree))
