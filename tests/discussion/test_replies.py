"""What a reply takes over from the turns before it, also after things have moved."""

import json
import shutil

import pytest

from host import answer, latest, refused
from scripted_model import run, say
from traps import write

pytestmark = pytest.mark.slow

JUDGED = say(json.dumps({"points": [], "recommendation": "Send an idempotency key."}))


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
