"""What a reply takes over from the turns before it, also after things have moved."""

import json
import shutil
from datetime import date

import pytest

from host import answer, latest, refused
from scripted_model import run, say
from traps import write

pytestmark = pytest.mark.slow

JUDGED = say(json.dumps({"points": [], "recommendation": "Send an idempotency key."}))

IN_2040 = """
import datetime
from codex_discussion_mcp.discussion import news, thread_settings
class Later(datetime.date):
    today = classmethod(lambda cls: cls(2040, 1, 2))
news.date = thread_settings.date = Later
"""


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


@pytest.mark.parametrize("own_tier", [None, "flex"])
async def test_fast_stays_until_it_is_switched_off(host, cli, user, model, own_tier):
    user.configure(**{"service_tier": own_tier} if own_tier else {})
    turn = await host.ask(fast=True)
    assert not turn.get("warnings")
    await host.ask(after=turn)
    await host.ask(after=turn, fast=False)
    await host.ask(after=turn, fast=True)
    await host.close()
    for words in ([], ["--no-fast"]):
        cli("ask", "Why?", *words, "--discussion=last")
    tiers = [request.body.get("service_tier") for request in model.requests]
    assert tiers == ["priority", "priority", own_tier, "priority", "priority", own_tier]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"model": "vendor-max"}, "vendor-max"), ({"features": {"fast_mode": False}}, "fast_mode")],
)
async def test_fast_that_the_provider_does_not_get_is_a_warning(host, user, model, settings, cause):
    user.configure(**settings)
    result = await host.result(await host.start(fast=True))
    assert model.requests[-1].body.get("service_tier") is None
    assert any("`fast` has no effect" in each and cause in each for each in result["warnings"])


async def test_a_reply_on_a_later_day_is_told_the_date_and_no_more(launch, host, model):
    turn = await host.ask()
    await host.close()
    await (await launch(setup=IN_2040)).ask("again", after=turn)
    first, second = model.requests
    assert f"Today is {date.today()}." in "".join(first.texts("developer"))
    assert second.texts("developer") == first.texts("developer")
    assert second.texts("user")[-2].endswith("Today is 2040-01-02.\n</news>")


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
