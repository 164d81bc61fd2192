"""Starting, reading, replying, cancelling and resuming, through MCP and the real Codex."""

import asyncio
import uuid

from gate import Gate
from host import ToolError, answer, eventually, latest, refused, texts
from scripted_model import call, run, say


async def test_a_reply_sees_the_earlier_turn_and_the_role(host, model):
    first = await host.ask("one")
    second = await host.ask("two", after=first)
    assert [(m["role"], m["text"]) for m in second["messages"]] == [
        ("user", "two"),
        ("assistant", "echo: two"),
    ]
    assert model.requests[1].texts("assistant") == ["echo: one"]
    assert "independent discussion partner" in "".join(model.requests[1].texts("developer"))
    assert (await host.read(latest(first)))["turnId"] == second["turnId"]
    assert answer(await host.read(first)) == "echo: one"


async def test_a_running_turn_shows_its_text_so_far(host, stalled, gate):
    turn = await stalled(host)
    assert turn["status"] == "inProgress"
    page = await host.read(turn, waitMs=50)
    assert page["messages"][-1]["complete"] is False
    assert page["nextCursor"] is None
    assert page["activity"].keys() == {"phase", "elapsedMs", "quietMs", "detail"}
    assert page["activity"]["phase"] == "answering"
    waiting = asyncio.create_task(host.read(turn, waitMs=20_000))
    gate.set()
    page = await waiting  # Not woken by the tokens in between.
    assert page["status"] == "completed"
    assert answer(page) == "half and the rest"
    assert page["messages"][-1]["complete"]
    assert "activity" not in page


async def test_a_waiting_read_returns_at_a_remark_and_at_a_question(host, model, gate):
    remark, question = Gate(), Gate()
    ask = call("request_user_input_async", {"questions": [{"title": "Which one?"}]})
    model.script(
        [remark.pause, say("Looking.", phase="commentary"), question.pause, ask],
        [gate.pause, say("Done.")],
    )
    turn = await host.start()
    for step, text in [(remark, "Looking."), (question, "Which one?")]:
        waiting = asyncio.create_task(host.read(turn, waitMs=20_000))
        await host.read(turn, waitMs=50)  # By now the other read is waiting.
        step.set()
        page = await waiting
        assert page["status"] == "inProgress"
        assert texts(page, "assistant")[-1] == text
        assert page["activity"]["quietMs"] < 15_000


async def test_commands_show_as_one_line_and_reasoning_not_at_all(launch, host, model):
    summary = [{"type": "summary_text", "text": "private thought"}]
    thought = {"type": "reasoning", "id": "r1", "summary": summary}
    model.script(
        [lambda _: [{"type": "response.output_item.done", "item": thought}], run("cat notes.txt")],
        say("Read it."),
    )
    live = await host.ask()
    (progress,) = texts(live, "progress")
    assert "cat notes.txt" in progress
    assert model.requests[1].command_output == "alpha\nbeta"
    assert "alpha" not in host.last_text
    assert "private thought" not in host.last_text
    assert (await (await launch()).read(live))["messages"] == live["messages"]


async def test_a_long_korean_and_emoji_answer_comes_back_exactly(launch, host, model):
    text = "".join(f'{n}번째 의견 👩‍👩‍👧 "🙂"\\\n\u2028' for n in range(9000))[:100_000]
    assert len(text) == 100_000
    model.script(say(text))
    turn = await host.ask()
    assert await host.whole_answer(turn) == text
    await host.close()

    restarted, received = await launch("--page-bytes", 9000), ""
    async for page in restarted.pages(turn):
        assert len(restarted.last_text.encode()) <= 9000
        for chunk in (m for m in page["messages"] if m["role"] == "assistant"):
            assert chunk["textOffset"] == len(received)
            received += chunk["text"]
    assert received == text


async def test_a_cursor_belongs_to_one_process_discussion_and_turn(launch, host):
    first = await host.ask()
    cursor = (await host.read(first, limit=1))["nextCursor"]
    assert answer(await host.read(first, cursor=cursor)) == "echo: hello"
    for reader, turn in [
        (await launch(), first),
        (host, await host.ask()),
        (host, await host.ask(after=first)),
    ]:
        error = await refused(reader.read(turn, cursor=cursor), "INVALID_CURSOR")
        assert "read without it" in error["message"]


async def test_a_later_process_reads_and_continues_in_the_saved_folder(launch, host, user, model):
    first = await host.ask("one", effort="high")
    second = await host.ask("two", after=first)
    await host.close()

    later = await launch("--cwd", user.home)
    stored = await later.read(latest(first))
    assert stored["turnId"] == second["turnId"]
    assert stored["status"] == "completed"
    assert stored["model"] == first["model"]
    assert stored["effort"] == "high"
    assert stored["threadDefaults"] == {"model": first["model"], "effort": "high"}
    assert answer(await later.read(first)) == "echo: one"

    model.script(run("cat notes.txt"), say("Still here."))
    await later.ask("three", after=first)
    assert model.requests[-1].command_output == "alpha\nbeta"
    assert model.requests[-1].texts("assistant") == ["echo: one", "echo: two"]
    assert model.requests[-1].selection == (first["model"], "high")


async def test_resuming_in_a_folder_that_is_gone_names_it(launch, host, user):
    (folder := user.root / "gone").mkdir()
    turn = await host.ask(cwd=str(folder))
    await host.close()
    folder.rmdir()
    later = await launch()
    assert str(folder) in (await refused(later.reply(turn), "INVALID_ARGUMENT"))["message"]
    assert answer(await later.read(turn)) == "echo: hello"


async def test_unknown_ids_are_not_found(host):
    turn = await host.ask()
    for bad in ("nonsense", str(uuid.uuid4())):
        for action in (host.read, host.reply, host.cancel):
            await refused(action({"discussionId": bad, "turnId": bad}), "DISCUSSION_NOT_FOUND")
        for action in (host.read, host.cancel):
            error = await refused(action(turn | {"turnId": bad}), "TURN_NOT_FOUND")
            assert error["discussionId"] == turn["discussionId"]


async def test_a_running_discussion_is_busy_and_others_are_not(host, stalled, gate, model):
    turn = await stalled(host)
    error = await refused(host.reply(turn, "too soon"), "DISCUSSION_BUSY")
    assert error["turnId"] == turn["turnId"]
    await host.ask("elsewhere")
    gate.set()
    await host.finish(turn)
    assert [request.question for request in model.requests] == ["go slowly", "elsewhere"]


async def test_of_simultaneous_replies_exactly_one_runs(launch, host, model, gate):
    first = await host.ask()
    model.default = gate.say("slow")
    for count in (2, 3):  # First while it is loaded, then while it is being resumed.
        replies = [host.reply(first, f"reply {n}") for n in range(8)]
        outcomes = await asyncio.gather(*replies, return_exceptions=True)
        codes = [o.error["code"] for o in outcomes if isinstance(o, ToolError)]
        assert codes == ["DISCUSSION_BUSY"] * 7
        await host.read_until(latest(first), answer)
        assert len(model.requests) == count
        await host.close()
        host = await launch()


async def test_a_read_sent_together_with_a_reply_gets_the_new_turn(host):
    first = await host.ask()
    second, page = await asyncio.gather(host.reply(first), host.read(latest(first)))
    assert page["turnId"] == second["turnId"]


async def test_another_process_can_read_but_not_reply_until_the_holder_leaves(launch, host):
    turn = await host.ask()
    other, reader = await launch(), await launch()
    error = await refused(other.reply(turn), "DISCUSSION_BUSY")
    assert "Another process" in error["message"]
    await host.close()
    assert answer(await reader.read(turn)) == "echo: hello"
    second = await other.ask(after=turn)  # So the reader took no lock.
    assert (await reader.read(latest(turn)))["turnId"] == second["turnId"]


async def test_cancelling_stops_the_named_turn_only_and_keeps_its_text(launch, host, stalled):
    first = await host.ask()
    running, bystander = await stalled(host, after=first), await stalled(host)

    untouched = await host.cancel(first)
    assert untouched["status"] == "completed"
    assert untouched["turnId"] == first["turnId"]
    assert "cancelRequested" not in untouched
    assert (await host.read(running))["status"] == "inProgress"

    cancelled = await host.cancel(running)
    assert cancelled["status"] == "interrupted"
    assert cancelled["cancelRequested"] is True
    assert await host.cancel(running) == cancelled
    assert (await host.read(bystander))["status"] == "inProgress"
    assert answer(await host.ask("next", after=first)) == "echo: next"
    assert answer(await host.read(running)) == "half"
    assert (await (await launch()).read(running))["status"] == "interrupted"


async def test_a_turn_cancelled_at_once_keeps_its_question(launch, host, model, gate):
    model.default = gate.pause
    turn = await host.start("keep me")
    await asyncio.gather(host.cancel(turn), host.cancel(turn))
    stored = await (await launch()).read(turn)
    assert stored["status"] == "interrupted"
    assert texts(stored, "user") == ["keep me"]


async def test_a_cancelled_read_leaves_the_turn_running(host, stalled, gate):
    turn = await stalled(host)
    waiting = asyncio.create_task(host.read(turn, waitMs=20_000))
    await host.read(turn, waitMs=50)
    waiting.cancel()
    await eventually(waiting.done)
    gate.set()
    assert (await host.finish(turn))["status"] == "completed"
