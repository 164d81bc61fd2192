"""`steer`, `forkFrom`, `answerSchema`, `images` and `explore: false`."""

import asyncio
import json
import os
import struct
import zlib
from functools import partial

import pytest

from host import eventually, refused, texts
from machines import WITHOUT_SANDBOX, needs_namespaces
from scripted_model import HttpError, call, evaluate, run, say
from traps import write

SCHEMA = {"type": "object", "properties": {"name": {"type": "string", "pattern": r"\p{L}"}}}


def png():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0)
    chunks = [header, b"IDAT" + zlib.compress(b"\0\0"), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


@pytest.mark.parametrize("earlier", [["fine"], pytest.param([], marks=pytest.mark.slow)])
async def test_a_discussion_goes_on_after_the_provider_refuses_an_image(host, user, model, earlier):
    def takes_no_image(request):
        if "input_image" in json.dumps(request.body["input"]):
            raise HttpError(400, message="This model does not support image input.")
        return say("Yes.")(request)

    model.default = takes_no_image
    (user.project / "a.png").write_bytes(png())
    begin = partial(host.reply, await host.ask("fine")) if earlier else host.start
    failed = await host.result(await begin("look", images=["a.png"]))
    assert "Reply without the image" in failed["error"]["message"]
    result = await host.result(await host.reply(failed, "and now"))
    assert (result["answer"], "as a copy" in result["warnings"][0]) == ("Yes.", True)
    assert model.requests[-1].texts("user") == [*earlier, "and now"]
    assert model.requests[-1].texts("developer") == model.requests[0].texts("developer")


async def test_steering_joins_the_running_turn_or_else_replies(host, model, stalled, gate):
    turn = await stalled(host)
    for change in ({"effort": "high"}, {"answerSchema": SCHEMA}):
        await refused(host.reply(turn, steer=True, **change), "INVALID_ARGUMENT")
    steered = await host.reply(turn, "also this", steer="true", model=turn["model"])
    assert steered["turnId"] == turn["turnId"]
    assert steered["status"] == "inProgress"
    gate.set()
    result = await host.result(turn)
    assert result["answer"] == "echo: also this"
    assert result["earlierAnswers"] == 1
    assert texts(await host.read(turn), "user") == ["go slowly", "also this"]
    assert (await host.ask(after=turn, steer=True))["turnId"] != turn["turnId"]


async def test_a_steer_cannot_give_a_running_turn_a_copy(host, stalled):
    steer = host.reply(await stalled(host), steer=True, scratch=True)
    assert "cannot get a copy" in (await refused(steer, "INVALID_ARGUMENT"))["message"]


@pytest.mark.slow
async def test_a_steer_that_races_the_turns_end_arrives_once(host, model):
    turn = await host.start()
    for number in range(20):
        await asyncio.sleep(number / 100)
        await host.reply(turn, f"steer {number}", steer=True)
    await host.result(turn)
    await host.ask(after=turn)
    heard = [text for text in model.requests[-1].texts("user") if text.startswith("steer")]
    assert heard == [f"steer {number}" for number in range(20)]


async def test_a_fork_copies_through_a_turn_and_leaves_its_source_alone(host, user, model):
    chosen = (await host.call("models_list"))["models"][1]["model"]
    first = await host.ask("one", cwd=str(user.home), model=chosen, effort="high")
    second = await host.ask("two", after=first)
    source = first["discussionId"]
    fork = await host.ask("three", forkFrom=source, forkTurnId=first["turnId"])
    said = [text for text in model.requests[-1].texts("user") if not text.startswith("<")]
    assert said == ["one", "three"]
    assert model.requests[-1].selection == (chosen, "high")
    entry = (await host.listed())[0]
    assert entry["discussionId"] == fork["discussionId"]
    assert entry["title"] == "three"
    assert entry["cwd"] == str(user.home)
    await host.ask("four", forkFrom=source.upper(), effort="low")
    assert "two" in model.requests[-1].texts("user")
    assert model.requests[-1].selection == (chosen, "low")
    assert (await host.result(first))["turnId"] == second["turnId"]


async def test_a_running_discussion_can_be_forked_but_not_through_that_turn(host, stalled, gate):
    turn = await stalled(host)
    source = turn["discussionId"]
    await refused(host.start(forkFrom=source, forkTurnId=turn["turnId"]), "DISCUSSION_BUSY")
    await host.ask(forkFrom=source)
    gate.set()
    assert (await host.result(turn))["answer"] == "half and the rest"


@pytest.mark.slow
async def test_bad_forks_schemas_and_images_leave_nothing_behind(launch, user, model):
    host = await launch("--deny-read", "**/private")
    turn = await host.ask()
    source = {"forkFrom": turn["discussionId"]}
    (user.project / "private").mkdir()
    (user.project / "private/a.png").write_bytes(png())
    (user.project / "link.png").symlink_to("private/a.png")
    os.mkfifo(user.project / "pipe.png")
    with (user.project / "huge.png").open("wb") as huge:
        huge.truncate(2**32)
    await refused(host.start(forkFrom="nope"), "DISCUSSION_NOT_FOUND")
    await refused(host.start(**source, forkTurnId="nope"), "TURN_NOT_FOUND")
    await refused(host.start(**source, model="nope"), "INVALID_MODEL")
    for arguments, cause in [
        ({"answerSchema": "{'type': 1}"}, "not valid JSON"),
        ({"answerSchema": '{"maximum": NaN}'}, "not valid JSON"),
        ({"answerSchema": "[" * 50_000}, "not valid JSON"),
        ({"answerSchema": '{"x":' * 100 + "1" + "}" * 100}, "nested"),
        ({"answerSchema": "true"}, "object"),
        ({"answerSchema": {"type": "text"}}, "$.type"),
        ({"answerSchema": "1" * 64_001}, "64,000"),
        ({"images": "missing.png"}, "No such file"),
        ({"images": ["notes.txt"]}, "not an image"),
        ({"images": ["pipe.png"]}, "regular file"),
        ({"images": ["huge.png"]}, "too large"),
        ({"images": ["link.png"]}, "--deny-read"),
        ({"images": ["a\0b"]}, "null"),
        ({"files": ["notes.txt", "huge.png"]}, "'huge.png' cannot be sent: it is binary"),
        ({"files": ["link.png"]}, "the policy hides it"),
        ({"files": ["/proc/self/environ"]}, "the policy hides it"),
        ({"files": ["pipe.png"]}, "regular file"),
        ({"files": ["notes.txt"], "message": "x" * 999_999}, "longer than 1,000,000"),
    ]:
        for attempt in (host.start(**arguments), host.reply(turn, **arguments)):
            assert cause in (await refused(attempt, "INVALID_ARGUMENT"))["message"]
    assert len(model.requests) == 1
    assert len(await host.listed()) == 1
    await eventually(lambda: len(host.children()) <= 2)


async def test_a_schema_and_images_reach_the_model_for_that_turn(host, user, model):
    def schema():
        return model.requests[-1].body.get("text", {}).get("format", {}).get("schema")

    def images():
        return json.dumps(model.requests[-1].body).count("data:image/png;base64")

    for path in (user.project / "화면 [1].png", user.home / "no-extension"):
        path.write_bytes(png())
    turn = await host.ask(answerSchema=json.dumps(SCHEMA), images="화면 [1].png")
    assert schema() == SCHEMA
    assert images() == 1
    await host.ask(after=turn)
    assert schema() is None
    assert images() == 1
    await host.ask(after=turn, answerSchema=SCHEMA, images=[" ~/no-extension"])
    assert schema() == SCHEMA
    assert images() == 2


@pytest.mark.slow
async def test_text_only_holds_after_a_restart_and_in_forks(launch, user, model):
    async def saw_files(host, **arguments):
        model.requests.clear()
        model.script(
            run("cat notes.txt"),
            evaluate("await tools.exec_command({cmd: 'cat notes.txt'})"),
            call("view_image", {"path": "a.png"}),
            say("Done."),
        )
        turn = await host.ask(**arguments)
        sent = json.dumps(model.requests[-1].body)
        return turn, [sign for sign in ("alpha", "house-rule", "data:image/png") if sign in sent]

    write(user.project / "AGENTS.md", "house-rule")
    (user.project / "a.png").write_bytes(png())
    host = await launch()
    assert (await saw_files(host))[1][:2] == ["alpha", "house-rule"]
    turn, seen = await saw_files(host, explore=False)
    assert seen == []
    await host.close()
    host = await launch()
    assert (await saw_files(host, after=turn))[1] == []
    fork, seen = await saw_files(host, forkFrom=turn["discussionId"])
    assert seen == []
    await refused(host.start(forkFrom=turn["discussionId"], explore=True), "INVALID_ARGUMENT")
    await host.close()
    assert (await saw_files(await launch(), after=fork))[1] == []


@needs_namespaces
async def test_text_only_works_without_a_sandbox(launch, user):
    write(user.project / "AGENTS.md", "house-rule")
    host = await launch(setup=WITHOUT_SANDBOX)
    turn = await host.ask(explore=False)
    await host.close()
    host = await launch(setup=WITHOUT_SANDBOX)
    await host.ask(after=turn)
    await host.ask(forkFrom=turn["discussionId"])
