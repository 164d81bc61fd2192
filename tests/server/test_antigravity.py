"""Antigravity takes results of 4,096 bytes. The tests marked `hosts` run its real engine."""

import json
import subprocess
import time

import pytest

from host_models import SERVER, Agent, VendorEndpoint
from reviews import finding, reports
from rig import REPOSITORY
from scripted_model import say

pytestmark = pytest.mark.slow

LIMIT = 4096
LONG = "".join(f'{number}번째 줄: "quoted" text, and a \\ too.\n' for number in range(400)).strip()
FINDINGS = [finding(f"Defect {name}", body=f"{name} " * 300) for name in "ABCDEFGHIJKL"]


async def test_each_result_fits_whatever_the_entry_says(launch, model, changed):
    host = await launch("--page-bytes=8000", client="antigravity-client")

    async def call(tool, **arguments):
        result = await host.call(tool, **arguments)
        assert len(host.last_text.encode()) <= LIMIT
        return result

    model.script(say(LONG), reports(*FINDINGS))
    (turn,) = (await call("discussion_start", message="설명해 줘 " * 100, wait=True))["results"]
    await call("discussion_read", discussionId=turn["discussionId"], allTurns=True)
    (review,) = (await call("discussion_review", wait=True))["results"]
    assert review["review"]["cursor"]
    await call("discussions_list", query="줘")
    catalog = await call("models_list", includeHidden=True)
    names = [each["model"] for each in catalog["models"]] + catalog.get("otherModels", [])
    everything = (await (await launch()).call("models_list", includeHidden=True))["models"]
    assert sorted(names) == sorted(each["model"] for each in everything)


async def test_the_flag_still_decides_for_other_hosts(launch, model):
    model.script(say("x" * 6000))
    host = await launch("--page-bytes=8000")
    assert len((await host.result(await host.start()))["answer"]) == 6000


async def test_many_warnings_leave_room_for_the_text(launch, model):
    setup = (
        "from codex_discussion_mcp.discussion.turn.state import Turn\nreal = Turn.warn\n"
        "Turn.warn = lambda self, *_: real(self, *(f'{n} ' * 100 for n in range(30)))"
    )
    host = await launch(client="antigravity-client", setup=setup)
    turn = await host.start()
    assert len(host.last_text.encode()) <= LIMIT
    await host.result(turn)
    page = await host.read(turn)
    assert len(host.last_text.encode()) <= LIMIT
    assert page["nextCursor"] is None
    assert "more did not fit" in page["warnings"][-1]


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("antigravity")
    subprocess.run(["uv", "venv", "--quiet", folder], check=True)
    subprocess.run(["uv", "pip", "install", "--python", folder, "google-antigravity"], check=True)
    return folder / "bin/python"


@pytest.fixture
def in_engine(cli, user, python, monkeypatch):
    """Runs an agent: a generator that yields each call, and is sent what the model saw of it."""

    def in_engine(calls):
        agent, seen = Agent(), []

        def step(prompt):
            if agent.prompts[1:]:
                shown = json.loads(prompt)["contents"][-1]["parts"][0]["functionResponse"]
                text = "".join(map(str, shown["response"].values()))
                assert "{" in text, text
                seen.append(json.JSONDecoder().raw_decode(text, text.index("{"))[0])
            try:
                tool, arguments = calls.send(seen[-1] if seen else None)
            except StopIteration:
                return None
            agent.steps.append(step)
            call = {"ServerName": SERVER, "ToolName": tool, "Arguments": arguments}
            return "call_mcp_tool", call | {"toolSummary": "Codex", "toolAction": "Asking Codex"}

        agent.steps = [step]
        monkeypatch.setattr("rig.PATIENCE", 200)
        assert cli("install", "antigravity", "--page-bytes=8000").returncode == 0  # As 0.3 wrote.
        script = REPOSITORY / "tests/support/in_antigravity.py"
        with VendorEndpoint(agent) as vendor:
            entry = user.home / ".gemini/config/mcp_config.json"
            done = cli(script, vendor.url, entry, command=[python])
            vendor.shutdown()
        assert done.returncode == 0, done.stderr
        return seen

    return in_engine


def reading_on(turn, cursor):
    text = ""
    while cursor:
        page = yield "discussion_read", {"discussionId": turn["discussionId"], "cursor": cursor}
        text += "".join(chunk["text"] for chunk in page["messages"])
        cursor = page["nextCursor"]
    return text


@pytest.mark.hosts
def test_the_engine_holds_a_discussion_with_a_position_and_a_slow_answer(in_engine, model):
    def calls():
        yield "models_list", {}
        yield "discussion_start", {"message": "Is it sound?", "position": "Yes.", "wait": True}

    model.script(say("No.", after_delta=lambda: time.sleep(55)), say("We differ."))
    catalog, waited = in_engine(calls())
    assert catalog["models"]
    assert waited["results"][0]["independentAnswer"] == "No."
    assert waited["results"][0]["answer"] == "We differ."


@pytest.mark.hosts
def test_the_engine_gets_a_long_answer_and_a_review_whole(in_engine, model, changed):
    got = {}

    def calls():
        (turn,) = (yield "discussion_start", {"message": "Explain.", "wait": True})["results"]
        got["answer"] = turn["answer"] + (yield from reading_on(turn, turn["nextCursor"]))
        (turn,) = (yield "discussion_review", {"wait": True})["results"]
        got["review"] = json.loads((yield from reading_on(turn, turn["review"]["cursor"])))

    model.script(say(LONG), reports(*FINDINGS))
    in_engine(calls())
    assert got["answer"] == LONG
    assert [each["title"] for each in got["review"]["findings"]] == [f["title"] for f in FINDINGS]
