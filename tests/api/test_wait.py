"""`discussion_wait`: one call gets each answer, once."""

import asyncio
import json

import pytest

from host import eventually, latest, refused
from scripted_model import HttpError, run, say


async def test_the_answer_comes_once_with_little_around_it(host, model):
    text = "답변 🙂 " * 500
    model.script([say("Let me see.", phase="commentary"), say(text)])
    turn = await host.start("the question")
    assert "discussion_wait" in turn["next"]
    result = await host.result(turn)
    assert result["status"] == "completed"
    assert result["answer"] == text
    assert len(host.last_text.encode()) - len(text.encode()) <= 700
    assert "the question" not in host.last_text
    assert "Let me see" not in host.last_text
    assert await host.result(turn) == result
    assert len(model.requests) == 1


async def test_usage_is_the_whole_turns_and_only_this_turns(launch, model):
    def exhausted(request):
        raise HttpError(429, type="usage_limit_reached", message="no more")

    model.headers = {"x-codex-primary-used-percent": "12", "x-codex-primary-window-minutes": "300"}
    limits = {"rateLimits": {"primary": {"usedPercent": 12, "windowDurationMins": 300}}}
    one = {"inputTokens": 100, "cachedInputTokens": 40, "outputTokens": 10}
    model.script(run("cat notes.txt"), say("Read."))
    host = await launch()
    turn = await host.result(await host.start())
    assert turn["usage"] == {name: 2 * count for name, count in one.items()} | limits
    await host.close()

    host = await launch()
    stored = await host.result(turn)
    assert stored == turn
    assert (await host.result(await host.reply(turn)))["usage"] == one | limits
    model.script(exhausted)
    failed = await host.result(await host.reply(turn))
    assert failed["status"] == "failed"
    assert failed["answer"] == ""
    assert "inputTokens" not in failed.get("usage", {})


async def test_a_panel_keeps_its_order_and_a_bad_id_spoils_no_other(host, stalled, gate):
    slow = await stalled(host)
    quick = await host.start("quick")
    bad = [{"discussionId": "nope"}, {"discussionId": "x" * 300}]
    first = await host.wait(slow, *bad, quick, until=" ANY")
    assert [r.get("status") or r["error"]["code"] for r in first] == [
        *("inProgress", "DISCUSSION_NOT_FOUND", "INVALID_ARGUMENT", "completed")
    ]
    assert "answer" not in first[0]
    assert "discussion_wait" in json.loads(host.last_text)["next"]

    waiting = asyncio.create_task(host.wait(slow, bad[0], until="any", _meta={"progressToken": 1}))
    await eventually(lambda: host.notifications)
    gate.set()
    assert (await waiting)[0]["answer"] == "half and the rest"
    for typed in (quick["discussionId"].upper(), json.dumps([quick["discussionId"]])):
        (result,) = (await host.call("discussion_wait", discussionIds=typed))["results"]
        assert result["answer"] == "echo: quick"


async def test_progress_says_what_codex_does_and_a_timeout_or_cancel_loses_nothing(
    host, model, user
):
    model.script(run("until [ -e go ]; do sleep 0.1; done", yield_time_ms=30_000), say("Gone."))
    turn = await host.start()
    assert (await host.wait(turn, timeoutMs="0"))[0]["status"] == "inProgress"
    waiting = asyncio.create_task(host.wait(turn, _meta={"progressToken": "t"}))
    await eventually(lambda: "exploring: Ran:" in str(host.notifications))
    waiting.cancel()
    (user.project / "go").touch()
    assert (await host.result(turn))["answer"] == "Gone."
    steps = [notification["params"]["progress"] for notification in host.notifications]
    assert steps == sorted(set(steps))


@pytest.mark.parametrize(
    ("client", "status"), [("any", "inProgress"), ("claude-code", "completed")]
)
async def test_the_default_timeout_is_the_hosts(launch, stalled, gate, client, status):
    host = await launch(client=client, setup="timing.OTHER_HOSTS_WAIT = 0")
    waiting = asyncio.create_task(host.wait(await stalled(host), _meta={"progressToken": 1}))
    await eventually(lambda: waiting.done() or host.notifications)
    gate.set()
    assert (await waiting)[0]["status"] == status


async def test_long_answers_share_the_page_and_continue_in_read(launch, model):
    host = await launch("--page-bytes", 4000)
    texts = ["한🙂" * 5000, "short", "b" * 9000]
    model.default = say(lambda request: texts[int(request.question)])
    turns = [await host.start(str(number)) for number in range(3)]
    results = await host.wait(*turns)
    assert 3500 < len(host.last_text.encode()) <= 4000
    assert "nextCursor" not in results[1]
    for result, text in zip(results, texts, strict=True):
        cursor = result.get("nextCursor")
        rest = await host.whole_answer(latest(result), cursor=cursor) if cursor else ""
        assert result["answer"] + rest == text
    assert "fewer" in (await refused(host.wait(*turns * 5), "INVALID_ARGUMENT"))["message"]
