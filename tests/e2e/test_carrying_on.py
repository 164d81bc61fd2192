"""Starting anywhere and in the right project, and picking a discussion up later."""

import json
import shutil

import pytest
from mcp import Client, StdioServerParameters, types

from codex_discussion_mcp.codex import events
from codex_discussion_mcp.codex.values import CodexTurn, RateLimits, Thread, TurnError
from codex_discussion_mcp.discussion.turn.state import Turn
from host import COMMAND, answer, latest, refused
from machines import bound, needs_namespaces
from reviews import files_in, reports
from scripted_model import HttpError, run, say
from traps import write

JUDGED = say(json.dumps({"points": [], "recommendation": "Send an idempotency key."}))


@pytest.fixture
def worktree(user, git):
    git("worktree", "add", "-q", "-b", "aside", tree := user.root / "작업 tree")
    write(tree / "aside.py", "a\n")
    return tree


async def test_the_hosts_root_is_asked_anew_for_each_discussion(launch, user, model, worktree):
    host = await launch(root=user.project)
    assert "warnings" not in await host.ask()
    host.root = worktree
    model.script(reports())
    assert (await host.result(await host.review()))["review"]["cwd"] == str(worktree)
    host.root = user.home
    await refused(host.start(), "INVALID_ARGUMENT")


async def test_the_root_is_asked_on_the_protocol_without_requests(user, model, worktree):
    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri=worktree.as_uri())])

    model.script(reports())
    server = StdioServerParameters(command=COMMAND, env=user.env, cwd=user.project)
    async with Client(server, list_roots_callback=roots) as client:
        assert client.protocol_version == "2026-07-28"
        await client.call_tool("discussion_review", {"wait": True})
    assert files_in(model.requests[0]) == ["aside.py"]


async def test_with_no_root_a_warning_names_the_worktree(host, user, worktree):
    assert str(user.project) in (await host.ask())["warnings"][0]
    assert "warnings" not in await host.ask(cwd=str(worktree))


@pytest.mark.parametrize("is_tomorrow", [False, True])
async def test_a_reply_carries_what_codex_has_missed_once(launch, model, git, is_tomorrow):
    host = await launch()
    turn = await host.ask(model="gpt-5.5", effort="high")
    await host.ask(after=turn)
    assert "<news>" not in json.dumps(model.requests[-1].body)
    model.script(JUDGED)
    await host.call("discussion_conclude", **latest(turn), wait=True)
    assert model.requests[-1].selection == ("gpt-5.5", "high")
    git("commit", "--allow-empty", "-qm", "later")
    if is_tomorrow:
        await host.close()
        host = await launch()
    await host.ask(after=turn)
    await host.ask(after=turn)
    (news,) = (text for text in model.requests[-1].texts("user") if "<news>" in text)
    assert "idempotency key" in news
    assert git("rev-parse", "--short=12", "HEAD") in news


def test_fast_stays_until_it_is_switched_off(cli, model):
    for words in ([], ["--fast"], [], ["--no-fast"], []):
        cli("ask", "Why?", *words, *(["--discussion=last"] if model.requests else []))
    tiers = [request.body.get("service_tier") for request in model.requests]
    assert [tier == "priority" for tier in tiers] == [False, True, True, False, False]


async def test_the_users_models_table(host, cli, user, model):
    assert "`extra`" in (await refused(host.start(model="vendor-max"), "INVALID_MODEL"))["message"]
    table = '[models]\ndefault = "vendor-pro"\neffort = "high"\nextra = ["vendor-max"]'
    write(user.home / ".config/codex-discussion/policy.toml", table)
    await host.ask()
    await host.ask(model="vendor-max")
    assert model.requests[0].selection == ("vendor-pro", "high")
    assert model.requests[1].selection[0] == "vendor-max"
    assert "vendor-max" in json.dumps(await host.call("models_list"))
    assert "default vendor-pro, effort high" in cli("doctor").stdout


def test_a_shells_leftovers_do_not_stop_it(cli, user, model):
    write(user.root / "other/pydantic/__init__.py", "raise ImportError('another Python')")
    env = {"PYTHONPATH": str(user.root / "other"), "TMPDIR": str(user.root / "gone")}
    model.script(run("cat notes.txt"), say(lambda request: request.command_output))
    done = cli("ask", "Why?", command=[COMMAND], env=env)
    assert ("alpha" in done.stdout, "Warning" in done.stderr) == (True, False)


@pytest.mark.parametrize("value", ["${CODEX_API_KEY}", "${CODEX_API_KEY:-}"])
def test_an_unexpanded_key_does_not_replace_the_login(cli, backend, value):
    assert "CODEX_API_KEY" not in cli("doctor", env={"CODEX_API_KEY": value}).stdout


@needs_namespaces
def test_install_into_a_file_that_is_a_bind_mount(cli, user):
    for file in (real := user.root / "real.json", user.home / ".claude.json"):
        write(file, "{}")
    assert cli("install", "claude", setup=bound(real, user.home / ".claude.json")).returncode == 0
    assert "codex-discussion" in real.read_text()


def test_a_task_from_a_pipe_is_read_and_a_legacy_encoding_is_refused(cli, user, model, changed):
    model.script(reports())
    cli("-c", f"{COMMAND} review --task-file <(echo 베타를 고쳐)", command=["bash"])
    assert "베타를 고쳐" in model.requests[0].question
    (user.project / "task").write_bytes("베타를 고쳐".encode("cp949"))
    assert "not UTF-8" in cli("review", "--task-file=task").stderr


async def test_reasoning_of_another_account_is_no_reason_to_try_again(host, model):
    def refuse(request):
        raise HttpError(400, code="invalid_encrypted_content", message="Could not be verified.")

    model.script(refuse)
    assert "another account" in (await host.result(await host.start()))["error"]["message"]


async def test_citation_marks_become_readable(host, model):
    model.script(say("Yes.\ue200cite\ue202turn0search1\ue201"))
    assert answer(await host.ask()) == "Yes.[cite turn0search1]"


async def test_a_turn_runs_on_after_the_stores_folder_is_deleted(launch, host, user, model, gate):
    model.script(run("until test -e go; do sleep 0.05; done"), gate.say("half"))
    turn = await host.start()
    shutil.rmtree(user.codex_home / "codex-discussion")
    write(user.project / "go", "")
    await host.read_until(turn, answer)
    assert (await (await launch()).wait(turn, timeoutMs=500))[0]["status"] == "inProgress"


def new_turn(*happenings):
    turn = Turn(Thread(id="t", cwd="/"), "1", None)
    for event in happenings:
        turn.apply(event)
    return turn


def test_an_answer_that_was_asked_for_again_is_given_once():
    first, second = (events.ItemSeen(events.Item(t, "answer", t), True) for t in ("one", "two"))
    assert new_turn(first, events.Retrying("")).transcript.answer.text == "one"
    assert new_turn(first, events.Retrying(""), second).transcript.answer.text == "two"


def test_a_usage_limit_says_which_it_is():
    limits = RateLimits(rate_limit_reached_type="workspace_member_credits_depleted")
    error = TurnError(message="Spent", codex_error_info="usageLimitExceeded")
    turn = new_turn(limits, events.Ended(CodexTurn(id="1", status="failed", error=error)))
    assert "credits depleted" in turn.codex_end.error.message


@pytest.mark.parametrize("is_resumed", [False, True])
async def test_a_compaction_counts_only_its_turns_tokens(launch, user, model, is_resumed):
    user.configure(model_auto_compact_token_limit=100)
    host = await launch()
    first = await host.result(await host.start())
    if is_resumed:
        await host.close()
        host = await launch()
    model.script(say("A summary."), say("An answer."))
    second = await host.result(await host.reply(first))
    assert second["answer"] == "An answer."
    assert len(model.requests) == 3
    assert second["usage"]["inputTokens"] == 2 * first["usage"]["inputTokens"]


async def test_a_fork_goes_on_by_the_advised_link_after_codexs_home_moves(launch, user, model):
    host = await launch()
    first = await host.ask()
    fork = await host.result(await host.start(forkFrom=first["discussionId"]))
    await host.close()
    old = user.codex_home
    new = old.rename(old.with_name("moved"))
    host = await launch(env={"CODEX_HOME": str(new)})
    assert "symbolic link" in (await refused(host.reply(fork), "APP_SERVER_ERROR"))["message"]
    old.symlink_to(new)
    assert (await host.result(await host.reply(fork)))["answer"] == "echo: again"
