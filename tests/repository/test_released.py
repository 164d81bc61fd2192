"""What a release offered and stored keeps working. Its own code, from git, is the reference.

Each release passed these tests, so the last one's tools and fields include those of all before it.
What was stored is tested for every format.
"""

import json
import re
import tomllib

import pytest

from host import COMMAND, latest, refused, texts
from reviews import CHECK, FIX, diff, finding, ids_in, proved, proves, proving, report, reports
from rig import FIFTH, FIRST, FOURTH, SECOND, THIRD
from scripted_model import HttpError, call, run, say
from traps import cat, output_of, write

pytestmark = pytest.mark.slow

COMMANDS = [
    *("", "ask", "review", "patch", "show", "conclude", "doctor"),
    *("install", "uninstall", "hook", "models", "pause", "resume"),
]
with_a_record = pytest.mark.parametrize("commit", [THIRD, FOURTH, FIFTH])
PROOF = proved("real", "sh test_value", diff("test_value", None, "grep -x right value"), FIX)


@pytest.fixture(params=[FIRST, SECOND, THIRD, FOURTH, FIFTH])
def released(request, releases):
    return releases[request.param]


def fields(value, path=""):
    """Each leaf, as its path and type."""
    if isinstance(value, dict):
        return {leaf for key, inner in value.items() for leaf in fields(inner, f"{path}.{key}")}
    if isinstance(value, list) and value:
        return {leaf for inner in value for leaf in fields(inner, f"{path}[]")}
    return {(path, type(value).__name__)}


def without_prose(schema):
    return {key: value for key, value in schema.items() if key != "description"}


async def assert_same_tools(old, new):
    offered = {tool["name"]: tool for tool in (await new.request("tools/list"))["tools"]}
    tools = (await old.request("tools/list"))["tools"]
    assert tools
    for tool in tools:
        then, now = tool["inputSchema"], offered[tool["name"]]["inputSchema"]
        for key in ("annotations", "outputSchema"):
            assert offered[tool["name"]].get(key) == tool.get(key)
        assert set(now["required"]) <= set(then["required"])
        for name, argument in then["properties"].items():
            assert without_prose(now["properties"][name]) == without_prose(argument)


async def test_tools_arguments_and_result_fields(launch, releases, user, model, stalled):
    async def results(host):
        model.script(run("cat notes.txt"), say("See notes.txt:9"))
        turn = await host.start()
        seen = {"start": turn, "wait": await host.result(turn), "read": await host.read(turn)}
        running = await stalled(host, after=turn)
        seen["busy"] = await refused(host.reply(turn), "DISCUSSION_BUSY")
        seen["cancel"] = await host.cancel(running)
        seen["model"] = await refused(host.start(model="nope"), "INVALID_MODEL")
        seen["bad id"] = await host.wait({"discussionId": "nope"})
        seen["list"] = await host.call("discussions_list", cwd=str(user.project))
        seen["models"] = await host.call("models_list")
        return fields(seen)

    old, new = await launch(command=releases[FIFTH]), await launch()
    await assert_same_tools(old, new)
    assert await results(old) - await results(new) == set()


def test_flags(cli, releases):
    def flags(words, **how):
        usage = cli(*words.split(), "--help", **how).stdout
        return set(re.findall(r"^  (--[a-z-]+)", usage, re.MULTILINE))

    for command in COMMANDS:
        assert set() < flags(command, command=releases[FIFTH]) <= flags(command) | flags("")


def test_exit_codes(cli, model):
    def refuse(request):
        raise HttpError(400, message="no")

    model.script(say("yes"), refuse)
    for words, code in [
        (["ask", "hi"], 0),
        (["ask", "hi"], 1),
        (["ask", "hi", "--model=nope"], 1),
        (["show", "nope"], 1),
        (["doctor", "--codex-command=nope"], 1),
        (["install", "nope"], 2),
    ]:
        assert cli(*words).returncode == code, words


async def test_discussions_of_0_1_open_whole(launch, releases, user, model, changed):
    old = await launch(command=releases[FIRST])
    plain = await old.ask("plain", effort="high")
    text_only = await old.ask("text only", explore=False)
    fork = await old.ask("fork", forkFrom=plain["discussionId"])
    verdict = {"overall_correctness": "patch is correct", "overall_confidence_score": 1}
    model.script(say(json.dumps({"findings": [], "overall_explanation": "Fine.", **verdict})))
    review = await old.finish(await old.review())
    listed = await old.listed()
    await old.close()

    host = await launch()
    assert [{key: entry[key] for key in listed[0]} for entry in await host.listed()] == listed
    assert (await host.result(review))["review"]["verdict"] == "notReviewed"
    for turn in (plain, text_only, fork, review):
        stored = await host.read(latest(turn))
        assert (stored["turnId"], stored["status"]) == (turn["turnId"], "completed")
        assert texts(stored, "assistant") == texts(turn, "assistant")
        model.script(run("cat notes.txt"), say("Done."))
        assert (await host.ask(after=turn))["effort"] == turn["effort"]
        assert ("gamma" in model.requests[-1].tool_output) == (turn is not text_only)
        assert texts(turn, "assistant")[0] in json.dumps(model.requests[-1].body)


async def test_a_stored_host_entry_starts_and_survives_an_install(cli, launch, released, user):
    def entry():
        config = tomllib.loads((user.codex_home / "config.toml").read_text())
        return config["mcp_servers"]["codex-discussion"]

    options = ["--deny-read=**/.env", "--idle-seconds=9", "--declare-read-only", "--auto-approve"]
    assert cli("install", "codex", *options, command=released).returncode == 0
    stored = entry()
    assert stored["command"] == COMMAND
    await (await launch(*stored["args"], env=stored["env"])).ask()
    assert cli("install", "codex").returncode == 0
    flags = [word for word in stored["args"] if word.startswith("--")]
    assert entry()["args"] == flags
    assert entry()["default_tools_approval_mode"] == "approve"
    assert set(entry()["env_vars"]) >= set(stored["env_vars"])


def test_a_reviews_exit_codes_and_output(cli, releases, model, faulty):
    def outcomes(**how):
        model.script(reports(finding(priority=2)), reports(finding(priority=2)), say("Fine!"))
        runs = [
            cli("review", *flags, **how)
            for flags in (["--format=sarif"], ["--format=json", "--fail-on=P1"], [], ["--staged"])
        ]
        return [run.returncode for run in runs], fields([json.loads(r.stdout) for r in runs[:2]])

    then, now = outcomes(command=releases[FIFTH]), outcomes()
    assert then[0] == now[0] == [1, 0, 2, 0]
    assert then[1] - now[1] == set()


async def test_the_fields_of_proofs_rechecks_and_patches(launch, releases, model, faulty):
    async def results(host):
        model.script(*proves(PROOF, finding("plain")))
        seen = {"review": await host.result(turn := await host.review(prove=True))}
        seen["recheck"] = await host.call("discussion_recheck", **latest(turn))
        model.script(reports(finding("real", id="F1")))
        seen["again"] = await host.result(await host.review(**latest(turn), dismiss="F2"))
        model.script(run("echo a > $CODEX_DISCUSSION_COPY/a"), say("Done."))
        seen["scratch"] = await host.result(await host.start(scratch=True))
        return fields(seen)

    old, new = await launch(command=releases[FIFTH]), await launch()
    assert await results(old) - await results(new) == set()


async def test_review_rounds_of_0_2_open_whole_and_go_on(launch, releases, user, model, faulty):
    old = await launch(command=releases[SECOND])
    model.script(reports(PROOF, finding("Kept"), finding("Unwanted"), finding("Mended")))
    turn = await old.review(prove=True)
    await old.result(turn)
    write(user.project / "notes.txt", "alpha\nmended\n")
    model.script(reports(PROOF | {"id": "F1"}, finding("Kept", id="F2")))
    then = await old.result(await old.review(**latest(turn), dismiss="F3", prove=True))
    await old.close()

    host = await launch()
    now = await host.result(turn)
    assert {key: now["review"][key] for key in ("verdict", "resolved", "dismissed")} == {
        "verdict": "findings",
        "resolved": ["F4"],
        "dismissed": ["F3"],
    }
    assert_has(now["review"], then["review"])
    assert "- [P1] Kept — notes.txt:2-2" in now["answer"]
    recheck = await host.call("discussion_recheck", **latest(turn))
    assert ([f["status"] for f in recheck["findings"]], recheck["withoutProof"]) == (
        ["stillFails"],
        ["F2"],
    )

    write(user.project / "notes.txt", "alpha\nmended again\n")
    new = proved("new", "grep right value", fix=FIX)
    model.script(reports(finding("Unwanted"), finding("new")), *proves(new | {"id": "F5"}))
    third = await host.result(await host.review(**latest(turn), prove=True))
    proofs = [each["proof"] and each["proof"]["status"] for each in third["review"]["findings"]]
    assert proofs == ["proven", None, "proven"]
    # Release 0.2 kept no state to compare with, so only an edit from now on can resolve F2.
    assert ids_in(third) == ["F1", "F2", "F5"]
    assert (third["review"]["resolved"], third["review"]["dismissed"]) == (["F4"], ["F3"])


async def test_a_proven_finding_of_0_2_is_resolved_by_its_fix(
    launch, releases, user, model, faulty
):
    old = await launch(command=releases[SECOND])
    model.script(reports(PROOF), reports())
    turn = await old.result(await old.review(prove=True))
    await old.close()
    write(user.project / "value", "right\n")
    host = await launch()
    assert (await host.result(await host.review(**latest(turn))))["review"]["resolved"] == ["F1"]


def assert_has(now, then):
    """Every value of `then`, though `now` may have more fields."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_has(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_has(*pair)
    else:
        assert now == then


async def test_a_scratch_patch_of_0_2_stays_readable(launch, releases, model, git):
    old = await launch(command=releases[SECOND])
    model.script(run("echo new > $CODEX_DISCUSSION_COPY/notes.txt"), say("Done."))
    then = await old.result(await old.start(scratch=True))
    await old.close()
    now = await (await launch()).result(then)
    assert "+new" in then["patch"]
    assert_has(now, {key: then[key] for key in ("status", "answer", "patch", "evidence")})


async def test_a_discussion_of_0_2_keeps_our_reading_tools(launch, releases, model, changed):
    old = await launch("--no-commands", command=releases[SECOND])
    turn = await old.ask()
    await old.close()
    host = await launch()
    for tool, arguments in {
        "read_file": {"path": "notes.txt", "start_line": 2, "end_line": 2},
        "search_files": {"pattern": "GAMMA", "ignore_case": True},
        "git_diff": {"base": "HEAD", "staged": False},
    }.items():
        assert "gamma" in await output_of(host, model, call(tool, arguments), after=turn)
    assert "notes.txt" in await output_of(host, model, call("list_files", {}), after=turn)
    assert "first" in await output_of(host, model, call("git_log", {"count": 1}), after=turn)


async def test_a_compat_session_of_0_2_keeps_its_settings(launch, releases, model):
    async def call_tool(host, name, **arguments):
        result = await host.request("tools/call", name=name, arguments=arguments)
        return result["structuredContent"]

    old, new = await launch("--compat", command=releases[SECOND]), await launch("--compat")
    await assert_same_tools(old, new)
    settings = {"developer-instructions": "Be terse.", "config": {"model_verbosity": "high"}}
    then = await call_tool(old, "codex", prompt="one", **settings)
    await old.close()
    now = await call_tool(new, "codex-reply", prompt="two", threadId=then["threadId"])
    assert now == then | {"content": "echo: two"}
    assert model.requests[-1].body["text"]["verbosity"] == "high"
    # Our own instructions have changed since, so they are sent anew. The caller's stay in them.
    sent = [json.dumps(item) for item in model.requests[-1].body["input"]]
    assert "Be terse." in [item for item in sent if "discussion partner" in item][-1]


async def test_policy_files_mean_what_they_meant_in_0_2(launch, releases, user, model, git):
    write(
        user.home / ".config/codex-discussion/policy.toml",
        'deny_read = "a"\nallow_read = [".env"]\npass_env = ["MINE"]\nread_scope = "disk"\n'
        "commands = true\nweb_search = true\nscratch = true",
    )
    write(user.project / ".codex-discussion.toml", 'deny_read = ["*.b"]\nscratch = false')
    for name in ("a", "x.b", ".env", "c"):
        write(user.project / name, f"text-of-{name}\n")
    for command in (releases[SECOND], None):
        host = await launch(command=command, env={"MINE": "text-of-mine"})
        model.script(cat("a", "x.b", ".env", "c"), run("echo $MINE"), say("Done."))
        await host.ask()
        seen = set(re.findall(r"text-of-([\w.]+)", json.dumps(model.requests[-1].body)))
        assert seen == {".env", "c", "mine"}
        await refused(host.start(scratch=True), "INVALID_ARGUMENT")


def test_a_receipt_of_0_2_gives_the_file_back(cli, releases, user):
    write(file := user.home / ".cursor/mcp.json", found := '{ "theme": "dark" } // mine')
    assert cli("install", "cursor", command=releases[SECOND]).returncode == 0
    assert "codex-discussion" in file.read_text()
    assert (cli("uninstall", "cursor").returncode, file.read_text()) == (0, found)


async def test_a_discussion_of_a_release_can_be_shown_and_judged(cli, launch, released, model):
    old = await launch(command=released)
    turn = await old.ask("one", effort="high")
    await old.ask("two", after=turn, model="gpt-5.5")
    await old.close()
    shown = json.loads(cli("show", "last", "--json").stdout)["turns"]
    assert (shown[0]["model"], shown[0]["effort"]) == (turn["model"], "high")
    assert shown[1]["model"] == "gpt-5.5"
    model.script(say('{"points": [], "recommendation": "Go on."}'))
    assert cli("conclude", "last").stdout == "Recommendation: Go on.\n"
    assert '{"from": "B", "said": "echo: two"}' in model.requests[-1].question


@with_a_record
async def test_the_record_keeps_rounds_and_captured_proofs(
    cli, launch, releases, user, model, faulty, commit
):
    old = await launch(command=releases[commit])
    real = finding("Real", 1, path="value", proof="proof-1")
    steps = proving(CHECK, fix="echo right > value")
    model.script(*steps, reports(real, finding("Kept"), finding("Unwanted"), finding("Mended")))
    turn = await old.review(prove=True)
    first = await old.result(turn)
    write(user.project / "notes.txt", "alpha\nmended\n")
    model.script(reports(finding("Kept", id="F2")))
    second = await old.result(await old.review(**latest(turn), dismiss="F3: by design"))
    await old.close()

    host = await launch()
    for then in (first, second):
        (now,) = await host.wait(turn, turnId=then["turnId"])
        assert_has(now, {key: then[key] for key in ("status", "review", "usage", "evidence")})
    assert "+right" in cli("patch", "last", "F1").stdout
    recheck = await host.call("discussion_recheck", **latest(turn))
    assert [each["status"] for each in recheck["findings"]] == ["stillFails"]

    write(user.project / "value", "right\n")
    write(user.project / "notes.txt", "alpha\nmended again\n")
    model.script(reports(finding("Unwanted"), finding("New", 1)))
    third = await host.result(await host.review(**latest(turn)))
    assert ids_in(third) == ["F5"]
    assert third["review"]["resolved"] == ["F1", "F2", "F4"]
    assert third["review"]["dismissed"] == ["F3"]


@with_a_record
async def test_a_panel_and_its_checks_open_whole(launch, releases, model, changed, commit):
    def answer(request):
        if request.question.startswith("<check>"):
            return '{"check": "refuted", "reason": "It is guarded."}'
        return report(finding())

    model.default = say(answer)
    old = await launch(command=releases[commit])
    then = await old.result(await old.review(panel=["gpt-5.5"], verify=True))
    await old.close()
    assert len(then["review"]["findings"][0]["foundBy"]) == 2

    host = await launch()
    assert_has(await host.result(then), {"review": then["review"], "answer": then["answer"]})
    again = await host.result(await host.review(**latest(then)))
    assert again["review"]["findings"][0]["foundBy"][1:] in (["gpt-5.5"], [then["model"]])
    assert ids_in(again) == ["F1"]


@with_a_record
async def test_a_position_and_a_conclusion_open_whole(cli, launch, releases, model, commit):
    old = await launch(command=releases[commit])
    argued = await old.result(await old.start("Is it safe?", position="It is."))
    point = {"point": "Safe", "status": "conceded", "by": "B", "earned": False, "reason": "None."}
    model.script(say(json.dumps({"points": [point], "recommendation": "Go on."})))
    judged = await old.result(await old.call("discussion_conclude", **latest(argued)))
    await old.close()
    shown = json.loads(cli("show", "last", "--json", command=releases[commit]).stdout)

    host = await launch()
    assert_has(await host.result(argued), argued)
    assert_has(await host.result(judged), judged)
    assert_has(json.loads(cli("show", "last", "--json").stdout), shown)
    assert shown["about"]["discussionId"] == argued["discussionId"]
    assert shown["turns"][1]["messages"][0]["text"] == "It is."


@pytest.fixture
def hooks_of_0_3(cli, releases, user):
    """Sends an event to the entry that 0.3 wrote, with the program of 0.3 or with today's."""
    installed = cli("install", "claude", "--hook=stop", "--hook=plan", command=releases[THIRD])
    assert installed.returncode == 0
    entries = json.loads((user.home / ".claude/settings.json").read_text())["hooks"]

    def send(name, *, is_old, **more):
        event = {"hook_event_name": name, "session_id": "s", "cwd": str(user.project), **more}
        env = releases[THIRD].variables if is_old else {}
        command = entries[name][0]["hooks"][0]["command"]
        return cli("-c", command, command=["sh"], stdin=json.dumps(event).encode(), env=env).stdout

    return send


def test_a_hook_entry_of_0_3_sends_and_stores_no_prompt(hooks_of_0_3, user, model, git):
    hooks_of_0_3("UserPromptSubmit", is_old=False, prompt_id="1", prompt="The key is hunter2.")
    write(user.project / "notes.txt", "alpha\nby the agent\n")
    model.script(reports(finding(path="plan")), reports(finding()))
    plan = {"tool_name": "ExitPlanMode", "tool_input": {"plan": "a\nb"}}
    assert "F1 [P1]" in hooks_of_0_3("PreToolUse", is_old=False, **plan)
    assert "F2 [P1]" in hooks_of_0_3("Stop", is_old=False)
    assert "hunter2" not in json.dumps([request.body for request in model.requests])
    stored = [path for path in (user.home / ".local/state").rglob("*") if path.is_file()]
    assert stored
    assert not any(b"hunter2" in path.read_bytes() for path in stored)


@pytest.mark.parametrize("commit", [FOURTH, FIFTH])
async def test_the_record_keeps_tasks_and_test_results(
    launch, releases, user, model, changed, commit
):
    old = await launch(command=releases[commit])
    model.script(reports())
    asked = {"task": "Rename beta.", "testCommand": "cat notes.txt; grep -q beta notes.txt"}
    then = await old.result(await old.review(**asked))
    listed = await old.listed()
    await old.close()
    assert then["review"]["tests"]["status"] == "broken"

    host = await launch()
    assert_has(await host.result(then), then)
    assert_has(await host.listed(), listed)
    recheck = await host.call("discussion_recheck", **latest(then))
    assert [each["status"] for each in recheck["findings"]] == ["stillFails"]

    write(user.project / "notes.txt", "alpha\nbeta\ngamma\n")
    model.script(reports(), reports())
    again = await host.result(await host.review(**latest(then), panel=["gpt-5.5"]))
    assert again["review"]["tests"]["status"] == "passes"
    assert again["review"]["resolved"] == ["F1"]
    assert any("Rename beta." in request.question for request in model.requests[-2:])


@pytest.mark.parametrize("commit", [FOURTH, FIFTH])
async def test_a_further_round_gets_only_what_is_new_since_a_stored_round(
    launch, releases, user, model, faulty, commit
):
    old = await launch(command=releases[commit])
    model.script(reports(finding(path="value", line=1)))
    then = await old.result(await old.review())
    await old.close()

    write(user.project / "value", "right\n")
    model.script(reports())
    host = await launch()
    assert (await host.result(await host.review(**latest(then))))["review"]["resolved"] == ["F1"]
    assert "-wrong\n1 +right" in model.requests[-1].question


def test_hook_entries_of_0_4_work(cli, releases, user, model, git):
    words = ["install", "claude", "--hook=stop", "--hook=plan", "--fail-on=P2"]
    assert cli(*words, command=releases[FOURTH]).returncode == 0
    entries = json.loads((user.home / ".claude/settings.json").read_text())["hooks"]

    def send(name, env=None, **more):
        event = {"hook_event_name": name, "session_id": "s", "cwd": str(user.project), **more}
        command = entries[name][0]["hooks"][0]["command"]
        return cli("-c", command, command=["sh"], stdin=json.dumps(event).encode(), env=env).stdout

    send("UserPromptSubmit", releases[FOURTH].variables, prompt_id="0", prompt="Hi.")
    assert "may not have been reviewed" in send("Stop")  # That session's state is not taken over.
    send("UserPromptSubmit", prompt_id="1", prompt="Rename beta.")
    write(user.project / "notes.txt", "alpha\nby the agent\n")
    model.script(reports(finding(priority=2)), reports(finding(path="plan", priority=2)))
    assert "F1 [P2] Off by one" in send("Stop")
    assert "+by the agent" in model.requests[-1].question
    assert "Rename beta." in model.requests[-1].question
    assert "F2 [P2]" in send("PreToolUse", tool_name="ExitPlanMode", tool_input={"plan": "a\nb"})


async def test_the_store_of_0_5_keeps_folders_and_failing_tests(launch, releases, user, model, git):
    write(user.root / "library/api.txt", "text-of-api\n")
    suite = (
        "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): open('a').close()\n"
    )
    write(user.project / "test_a.py", suite)
    old = await launch(command=releases[FIFTH])
    asked = await old.ask(folders=[str(user.root / "library")])
    model.script(reports())
    then = await old.result(await old.review(testCommand="python3 -m unittest"))
    await old.close()
    assert then["review"]["tests"]["failed"] == ["test_a (test_a.A.test_a)"]

    host = await launch()
    assert_has(await host.result(then), then)
    reading = cat(user.root / "library/api.txt")
    assert "text-of-api" in await output_of(host, model, reading, after=asked)
    write(user.project / "a", "")
    model.script(reports())
    again = await host.result(await host.review(**latest(then)))
    assert (again["review"]["verdict"], again["review"]["resolved"]) == ("clean", ["F1"])


@pytest.mark.parametrize("begun_by_0_5", [False, True])
def test_hook_entries_of_0_5_watch_tools(cli, releases, user, model, git, begun_by_0_5):
    words = ["install", "claude", "--hook=stop", "--test-command=grep -q beta notes.txt"]
    assert cli(*words, command=releases[FIFTH]).returncode == 0
    entries = json.loads((user.home / ".claude/settings.json").read_text())["hooks"]

    def send(name, env=None, **more):
        event = {"hook_event_name": name, "session_id": "s", "cwd": str(user.project), **more}
        command = entries[name][0]["hooks"][0]["command"]
        return cli("-c", command, command=["sh"], stdin=json.dumps(event).encode(), env=env).stdout

    env = releases[FIFTH].variables if begun_by_0_5 else None
    command = {"tool_name": "Bash", "tool_use_id": "1", "tool_input": {"command": "edit"}}
    send("UserPromptSubmit", env, prompt_id="1", prompt="Rename beta.")
    write(user.project / "mine.txt", "by the user\n")
    send("PreToolUse", env, **command)
    write(user.project / "notes.txt", "alpha\nby the agent\n")
    send("PostToolUse", env, **command)
    model.script(reports())
    assert "tests fail with this change" in send("Stop")
    assert "+by the agent" in model.requests[-1].question
    assert "by the user" not in model.requests[-1].question
