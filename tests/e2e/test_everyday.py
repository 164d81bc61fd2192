"""One call for an answer, attachments, whole discussions, `--compat` and the terminal."""

import asyncio
import json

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


async def test_compat_serves_the_two_old_tools_under_our_isolation(launch, user, model):
    async def call(tool, **arguments):
        result = await host.request("tools/call", name=tool, arguments=arguments)
        assert result["content"] == [
            {"type": "text", "text": result["structuredContent"]["content"]}
        ]
        return result["structuredContent"], result.get("isError", False)

    host = await launch("--compat", "--idle-seconds", 0, "--page-bytes", 2000)
    assert [t["name"] for t in (await host.request("tools/list"))["tools"]] == [
        "codex",
        "codex-reply",
    ]
    (user.project / "inner").mkdir()
    settings = {
        "cwd": "inner",
        "sandbox": "read-only",
        "approval-policy": "on-request",
        "config": {"model_reasoning_effort": "high", "model_verbosity": "high"},
        "developer-instructions": "Be terse.",
        "base-instructions": "You review.",
    }
    said, _ = await call("codex", prompt="x" * 5000, **settings)
    assert said == {"threadId": said["threadId"], "content": "echo: " + "x" * 5000}
    again = await call("codex-reply", prompt="more", conversationId=said["threadId"])
    assert again == (said | {"content": "echo: more"}, False)
    request = model.requests[-1]  # From a new Codex, which has had to find the settings again.
    assert request.selection[1] == "high"
    assert request.body["text"]["verbosity"] == "high"
    for sign in ("Be terse.", "You review.", "independent discussion partner"):
        assert json.dumps(request.body).count(sign) == 1
    assert f"<cwd>{user.project}/inner</cwd>" in json.dumps(request.body)

    model.script(refuse)
    for arguments, cause in [
        ({"sandbox": "workspace-write"}, "sandbox: 'workspace-write'"),
        ({"config": {"sandbox_mode": "danger-full-access"}}, "sandbox_mode"),
        ({"config": {"notify": ["touch", "x"]}}, "config: notify"),
        ({"profile": "fast"}, "profile: 'fast'"),
        ({"base-instructions": "x" * 60_000}, "over 60,000 bytes"),
        ({}, "no such luck"),
    ]:
        said, is_error = await call("codex", prompt="hi", **arguments)
        assert is_error
        assert cause in said["content"]


def test_ask_with_scratch_gives_the_patch(cli, model, git):
    model.script(run('echo new > "$CODEX_DISCUSSION_COPY/added.txt"'), say("Done."))
    assert "+new" in cli("ask", "--scratch", "--json", "Try it.").stdout


def test_ask_takes_stdin_files_and_a_schemas_file(cli, user, model):
    (user.project / "schema.json").write_text('{"type": "object"}')
    options = ["--json", "--answer-schema", "schema.json", "--file", "notes.txt"]
    done = cli("ask", "Review", "this", *options, "-", stdin="+café\r\n".encode())
    request = model.requests[-1]
    assert request.texts("user")[-2] == "Review this\n\n+café\n"
    assert "alpha" in request.question
    assert request.body["text"]["format"]["schema"] == {"type": "object"}
    assert json.loads(done.stdout)["results"][0]["status"] == "completed"
    unread = cli("ask", "is", "a", "-", "b", "right?", stdin=b"a diff")
    assert unread.stdout == "echo: is a - b right?\n"
    assert "was not sent" in unread.stderr
    assert "stdin is empty" in cli("ask", "Review this", "-").stderr


def test_models_marks_the_defaults(cli, user):
    user.configure(model="gpt-5.5", model_reasoning_effort="high")
    assert cli("models").stdout.split()[:4] == ["gpt-5.5*", "low", "medium", "high*"]


def test_native_windows_is_sent_to_wsl(cli):
    done = cli("doctor", setup="import os; os.name = 'nt'")
    assert done.returncode == 1
    assert "WSL" in done.stderr
