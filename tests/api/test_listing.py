"""`discussions_list` finds our discussions, and only those."""

import unicodedata

import pytest
import zstandard

from direct import direct
from hook_events import PROMPT, STOP, plan
from host import refused
from reviews import reports
from store import multiply
from traps import write


async def every_page(host, **arguments):
    found, cursor = [], None
    while True:
        page = await host.call("discussions_list", cursor=cursor, **arguments)
        found += [entry["discussionId"] for entry in page["discussions"]]
        if not (cursor := page["nextCursor"]):
            return found


async def test_a_later_host_finds_a_discussion_by_project_and_words(launch, user):
    host = await launch()
    assert await host.call("discussions_list") == {"discussions": [], "nextCursor": None}
    cache = await host.ask("Is the  CACHE\nsound? " + "x" * 500 + " 설계", effort="high")
    other = await host.ask("Elsewhere", cwd=str(user.home))
    await host.ask("Über den Ablauf", after=cache)
    await host.close()

    host = await launch()
    first, second = await host.listed()
    assert first.pop("title").startswith("Is the CACHE sound? xx")
    assert first.pop("updatedAt") >= second["updatedAt"]
    assert first == {
        "discussionId": cache["discussionId"],
        "cwd": str(user.project),
        "model": cache["model"],
        "effort": "high",
        "status": "completed",
    }
    assert await every_page(host, cwd="~/") == [other["discussionId"]]
    query = unicodedata.normalize("NFD", " 설계 cache")
    assert await every_page(host, query=query) == [cache["discussionId"]]
    assert await every_page(host, query="%") == []
    for query in ("ÜBER cache", "echo: über"):  # A later message, and an answer.
        assert await every_page(host, query=query) == [cache["discussionId"]]
    assert await every_page(host, query="independent partner") == []
    for path in user.codex_home.glob("sessions/**/*.jsonl"):  # As Codex does with old ones.
        path.with_suffix(".jsonl.zst").write_bytes(zstandard.compress(path.read_bytes()))
        path.unlink()
    assert await every_page(host, query="ablauf") == [cache["discussionId"]]
    await refused(host.listed(cursor="nonsense"), "INVALID_CURSOR")


@pytest.mark.slow
async def test_paging_gives_each_once_among_many_other_threads(launch, user):
    host = await launch("--page-bytes", 2000)
    ours = [(await host.ask(f"{n} " * 100))["discussionId"] for n in range(7)][::-1]
    async with direct(user) as codex:
        theirs = (await codex.request("thread/start"))["thread"]["id"]
        await codex.turn(theirs)
        multiply(user, theirs, 300)
        newest = (await codex.request("thread/list", limit=100, useStateDbOnly=True))["data"]
    assert len({thread["id"] for thread in newest} - set(ours)) == 100
    assert len(await host.listed()) < len(ours)
    assert len(host.last_text.encode()) <= 2000
    assert await every_page(host) == ours
    assert await every_page(await launch(), limit=3) == ours


async def test_huge_first_messages_do_not_break_a_list(launch, user):
    host = await launch(
        setup="from codex_discussion_mcp.codex import rpc; rpc.MAX_LINE_BYTES = 2**20"
    )
    turn = await host.ask("x" * 50_000)
    multiply(user, turn["discussionId"], 40)
    assert len(await host.listed(limit=1)) == 1


async def test_a_repositorys_list_has_its_subfolders_and_worktrees(host, user, git):
    git("worktree", "add", "-q", tree := user.root / "tree")
    (inner := user.project / "inner").mkdir()
    for folder in (tree, inner, user.home):
        await host.ask(cwd=str(folder), title=folder.name)
    for folder in (tree, inner):
        assert {entry["title"] for entry in await host.listed(cwd=str(folder))} == {"tree", "inner"}


async def test_the_hooks_reviews_come_after_the_discussions(host, hook, cli, user, model, git):
    oldest = (await host.ask("Review my design"))["discussionId"]
    model.default = reports()
    hook(PROMPT)
    for name in ("a.py", "b.py"):
        write(user.project / name, "a\n")
        hook(STOP)
        hook(PROMPT)
    hook(plan("Review the design."))
    ids = [entry["discussionId"] for entry in await host.listed()]
    assert (len(ids), ids[0]) == (4, oldest)
    assert await every_page(host, limit=1) == ids
    assert await every_page(host, query="review") == [*ids[1:], oldest]
    assert cli("show").stdout.startswith(oldest)
    assert oldest in cli("show", "last").stdout


async def test_the_tools_take_a_unique_start_or_end_of_an_id(host):
    whole = (await host.ask())["discussionId"]
    end, start = {"discussionId": whole[-8:].upper()}, {"discussionId": whole[:18]}
    results = [await host.reply(end), await host.result(start), await host.read(end)]
    assert [each["discussionId"] for each in results] == [whole] * 3
    await host.ask(forkFrom=whole[-8:])
    assert (
        "Several"
        in (await refused(host.read({"discussionId": "0"}), "INVALID_ARGUMENT"))["message"]
    )
    await refused(host.reply({"discussionId": "ffffffffff"}), "DISCUSSION_NOT_FOUND")
