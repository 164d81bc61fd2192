"""The MCP edge: both protocol eras, the tool table, and what hosts really send."""

import json
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from host import COMMAND, refused

HINTS = {
    "models_list": (True, False, True, True),
    "discussion_start": (False, False, False, True),
    "discussion_reply": (False, False, False, True),
    "discussion_review": (False, False, False, True),
    "discussion_conclude": (False, False, False, True),
    "discussion_wait": (True, False, True, False),
    "discussions_list": (True, False, True, False),
    "discussion_read": (True, False, True, False),
    "discussion_recheck": (False, False, True, False),
    "discussion_cancel": (False, False, True, False),
}


def hints(tool):
    kinds = ("readOnly", "destructive", "idempotent", "openWorld")
    return tuple(tool["annotations"][f"{kind}Hint"] for kind in kinds)


@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
async def test_the_sdk_client_holds_a_discussion_in_both_eras(user, model, gate, mode, version):
    async def on_progress(*_):
        gate.set()

    model.script(gate.say("hi", " there"))
    server = StdioServerParameters(command=COMMAND, env=user.env, cwd=user.project)
    async with Client(server, mode=mode) as client:
        assert client.protocol_version == version
        started = (await client.call_tool("discussion_start", {"message": "hi"})).structured_content
        wait = {"discussionIds": [started["discussionId"]]}
        waited = await client.call_tool("discussion_wait", wait, progress_callback=on_progress)
    assert waited.structured_content["results"][0]["answer"] == "hi there"
    assert gate.is_set()


async def test_tools_have_all_hints_and_flat_schemas_and_listing_starts_no_codex(host):
    tools = (await host.request("tools/list"))["tools"]
    assert {tool["name"]: hints(tool) for tool in tools} == HINTS
    assert len(json.dumps(tools)) < 13_000
    assert "several models at once" in tools[0]["description"]
    for tool in tools:
        assert tool["title"]
        assert 0 < len(tool["description"]) < 2000
        assert "outputSchema" not in tool
        for schema in tool["inputSchema"]["properties"].values():
            assert schema["type"] in ("string", "integer", "boolean", "array")
            assert schema["description"]
            assert not {"anyOf", "$ref", "properties"} & schema.keys()
    assert host.greeting["serverInfo"]["name"] == "codex-discussion"
    assert "discussion_start" in host.greeting["instructions"][:250]
    assert "discussion_wait" in host.greeting["instructions"][:250]
    assert len(host.greeting["instructions"]) < 2000
    assert host.descendants() == []


async def test_declare_read_only_marks_every_tool(launch):
    tools = (await (await launch("--declare-read-only")).request("tools/list"))["tools"]
    assert {t["name"]: hints(t) for t in tools} == {n: (True, *h[1:]) for n, h in HINTS.items()}


async def test_arguments_are_accepted_as_hosts_and_people_send_them(host, user, model):
    (user.home / "my app").mkdir()
    default = (await host.call("models_list", includeHidden="false"))["models"][0]["model"]
    turn = await host.start(
        cwd="~/my app/", model=f" {default.upper()} ", effort=" HIGH", wait_for_previous=True
    )
    shouted = {key: f" {turn[key].upper()}\n" for key in ("discussionId", "turnId")}
    page = await host.read(shouted, waitMs="20000", limit="5", cursor=None)
    assert page["status"] == "completed"
    assert model.requests[0].selection == (default, "high")
    assert f'the folder "{user.home / "my app"}"' in "".join(model.requests[0].texts("developer"))


async def test_bad_arguments_name_their_cause_and_start_nothing(host, user):
    start, reply, read = "discussion_start", "discussion_reply", "discussion_read"
    for tool, arguments, cause in [
        (start, {}, "message: Field required"),
        (start, {"message": " \n"}, "blank"),
        (start, {"message": 7}, "string"),
        (start, {"message": "x" * 1_000_001}, "1,000,000"),
        (start, {"message": "x", "prompt": "x"}, "'prompt'. The valid ones are: "),
        (start, {"message": "x", "cwd": "relative"}, "absolute"),
        (start, {"message": "x", "cwd": str(user.root / "missing")}, "not an existing directory"),
        (start, {"message": "x", "cwd": str(user.project / "notes.txt")}, "not a directory"),
        (start, {"message": "x", "cwd": "/a\0b"}, "cwd"),
        (start, {"message": "x", "cwd": "/a" * 100_000}, "cwd"),
        (start, {"message": "x", "model": "m" * 257}, "256"),
        (read, {"discussionId": "d" * 257}, "256"),
        (read, {"discussionId": "d", "waitMs": 20_001}, "0 to 20000"),
        (read, {"discussionId": "d", "limit": 0}, "1 to 100"),
        (read, {"discussionId": "d", "limit": True}, "number"),
        (read, {"discussion_id": "d"}, "discussionId"),
        (start, {"message": "x", "forkTurnId": "t"}, "needs forkFrom"),
        (start, {"message": "x", "images": ["a"] * 17}, "16"),
        (start, {"message": "x", "answerSchema": "true"}, "must be a JSON object"),
        (read, {"discussionId": "d", "allTurns": True, "turnId": "t"}, "not both"),
        (reply, {"discussionId": "d", "message": "x", "steer": True, "position": "x"}, "A steer"),
        ("discussion_review", {"base": "a", "commit": "b"}, "at most one"),
        ("discussion_review", {"dismiss": "F1"}, "dismiss needs discussionId"),
        ("discussion_review", {"plan": "x", "paths": "a"}, "not for a plan"),
        ("discussion_wait", {"discussionIds": ["a", "b"], "turnId": "t"}, "one discussion only"),
        ("discussion_wait", {"discussionIds": []}, "1 to 16"),
        ("discussion_wait", {"discussionIds": ["d"] * 17}, "1 to 16"),
        ("discussion_wait", {"discussionIds": "d", "until": "both"}, "any"),
        ("discussion_wait", {"discussionIds": "d", "timeoutMs": -1}, "0 to"),
        ("discussion_cancel", {"turnId": "t"}, "discussionId"),
        ("discussion_begin", {}, "discussion_start"),
    ]:
        error = await refused(host.call(tool, **arguments), "INVALID_ARGUMENT")
        assert cause in error["message"]
        assert len(error["message"]) < 1000
    assert host.descendants() == []
    await host.ask()


async def test_the_calls_cwd_wins_over_the_option_and_that_over_the_process(launch, user, model):
    await (await launch()).ask()
    host = await launch("--cwd", user.home)
    await host.ask()
    await host.ask(cwd=str(user.root))
    for request, folder in zip(model.requests, [user.project, user.home, user.root], strict=True):
        assert f'the folder "{folder}"' in "".join(request.texts("developer"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--cwd", "/no/such/folder"], "not an existing directory"),
        (["--max-children", "0"], "1 or more"),
        (["--idle-seconds", "nan"], "0 or more"),
        (["--page-bytes", "10"], "2000 or more"),
        (["--deny-read", "{a,b}/*"], "braces"),
        (["--deny-read", "a["], "bracket"),
        (["--deny-read", "/**/key"], "begin with a folder"),
        (["--deny-read", "/ho*/key"], "begin with a folder"),
    ],
)
def test_bad_options_name_their_cause(cli, options, cause):
    done = cli(*options)
    assert done.returncode == 2
    assert done.stdout == ""
    assert cause in done.stderr


def test_the_sdks_models_are_built_at_their_first_use():
    """We change a default of pydantic's for that, which a later pydantic may ignore."""
    code = (
        "import codex_discussion_mcp.server.app; from mcp import types;"
        "print(types.Tool.__pydantic_complete__, types.Tool(name='a', input_schema={}).name)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False a\n"
