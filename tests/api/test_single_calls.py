"""One call that waits for its answer, and one that reads a whole discussion."""

import asyncio

from host import eventually, latest, refused, texts
from scripted_model import HttpError, run, say
from traps import output_of


def refuse(request):
    raise HttpError(400, message="no such luck")


async def test_one_call_sends_files_whole_and_gives_the_answer(host, user, model):
    log = "".join(f"line {number}\r\n" for number in range(50_000))
    (user.home / "a b.log").write_text(log, encoding="utf-8-sig", newline="")
    model.script(say("Seen."))
    waited = await host.start("Why?", files=["~/a b.log", "notes.txt"], wait=True)
    (result,) = waited["results"]
    assert result["answer"] == "Seen."
    assert await host.result(result) == result
    assert model.requests[0].texts("user")[-2] == f'<file path="~/a b.log">\n{log}\n</file>'
    assert texts(await host.read(result), "user") == [
        'Why?\n[Attached: "~/a b.log"]\n[Attached: "notes.txt"]'
    ]
    assert (await host.reply(result, wait=True))["results"][0]["answer"] == "echo: again"


async def test_a_start_that_is_cancelled_while_it_waits_stops_its_turn(host, model, gate):
    model.script(gate.pause)
    starting = asyncio.create_task(host.start(wait=True, _meta={"progressToken": 1}))
    await eventually(lambda: host.notifications)
    starting.cancel()
    (entry,) = await host.listed()
    assert (await host.result(entry))["status"] == "interrupted"


async def test_yesterdays_argument_can_be_read_whole_and_moved(launch, host, user, model):
    model.script(say("long " * 1000), refuse)
    turns = [await host.ask("one")]
    for text in ("two", "three"):
        turns.append(await host.finish(await host.reply(turns[0], text)))
    await host.close()

    host, said = await launch("--page-bytes", 2000), {}
    async for page in host.pages(latest(turns[0]), allTurns=True):
        assert len(host.last_text.encode()) <= 2000
        for message in page["messages"]:
            said[message["turnId"]] = said.get(message["turnId"], "") + message["text"]
    assert list(said) == [turn["turnId"] for turn in turns]
    first, second, third = said.values()
    assert first == "one" + "long " * 1000
    assert third == "threeecho: three"
    assert second.startswith("twoThe turn ended as failed")
    await refused(host.read(latest(turns[0]), cursor="nonsense/1.0"), "INVALID_CURSOR")

    user.project.rename(moved := user.root / "moved")
    fork = {"forkFrom": turns[0]["discussionId"], "cwd": str(moved)}
    assert "alpha" in await output_of(host, model, run("cat notes.txt"), **fork)
    assert "echo: three" in model.requests[-1].texts("assistant")
