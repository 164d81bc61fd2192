"""`--compat`, which serves the two tools of Codex's own former server."""

import asyncio
import json

from host import eventually
from scripted_model import HttpError


def refuse(request):
    raise HttpError(400, message="no such luck")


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
    assert f'the folder "{user.project}/inner"' in "".join(request.texts("developer"))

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


async def test_a_cancelled_compat_reply_stops_its_turn(launch, model, gate):
    host = await launch("--compat")
    first = await host.request("tools/call", name="codex", arguments={"prompt": "one"})
    thread = first["structuredContent"]["threadId"]
    model.script(gate.say("half"))
    arguments = {"prompt": "two", "threadId": thread}
    replying = asyncio.create_task(
        host.request("tools/call", name="codex-reply", arguments=arguments)
    )
    await eventually(lambda: len(model.requests) == 2)
    replying.cancel()
    assert (await (await launch()).result({"discussionId": thread}))["status"] == "interrupted"
