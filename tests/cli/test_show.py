"""`show`: lists that can be told apart, search, and a record for a pull request."""

import asyncio
import json
from asyncio.subprocess import PIPE

import pytest

from hook_events import PROMPT, STOP
from host import COMMAND, answer, latest
from reviews import finding, report, reports
from scripted_model import run, say
from traps import write

JUDGED = json.dumps({"points": [], "recommendation": "Round up, as absent.py:9 says."})


async def concluded(host, model, turn):
    model.script(say(JUDGED))
    return await host.result(await host.call("discussion_conclude", **latest(turn)))


async def test_a_reviews_row_has_its_branch_its_verdict_and_what_stands(host, model, changed):
    changed("switch", "-qc", "기능/pages")
    model.script(reports(finding(), finding("A leak", 1)), say("I see."))
    await host.ask(after=await host.result(await host.review()))
    (row,) = await host.listed()
    assert row["branch"] == "기능/pages"
    assert row["verdict"] == "findings"
    assert row["findings"] == 2


async def test_a_review_that_was_cut_short_is_not_listed_as_clean(host, model, changed, gate):
    model.script(gate.say("half"))
    turn = await host.review()
    assert "verdict" not in (await host.listed())[0]
    assert (await host.call("discussion_cancel", **latest(turn)))["status"] == "interrupted"
    assert (await host.listed())[0]["verdict"] == "notReviewed"


@pytest.mark.slow
async def test_a_discussion_points_to_its_latest_conclusion(launch, host, model):
    turn = await host.ask("Does it round?")
    await concluded(host, model, turn)
    judge = await concluded(host, model, turn)
    model.script(say("No form."))
    await host.result(await host.call("discussion_conclude", **latest(turn)))
    later = await launch()
    rows = {row["discussionId"]: row for row in await later.listed()}
    assert rows[turn["discussionId"]]["conclusionId"] == judge["discussionId"]
    assert rows[judge["discussionId"]]["title"] == "Conclusion: Does it round?"
    assert rows[judge["discussionId"]]["concludes"] == turn["discussionId"]
    assert (await later.read(latest(turn), allTurns=True))["conclusionId"] == judge["discussionId"]


@pytest.mark.slow
def test_two_sessions_of_the_hook_can_be_told_apart(cli, hook, user, model, git):
    model.default = reports()
    for name in ("a.py", "b.py"):
        hook(PROMPT | {"session_id": name})
        write(user.project / name, "new\n")
        hook(STOP | {"session_id": name})
    listed = cli("show").stdout
    assert "work: a.py  [main, clean]" in listed
    assert "work: b.py  [main, clean]" in listed


def test_a_search_gives_each_match_with_a_snippet(cli, model):
    model.script(say("Filler. " * 100 + "캐시는 STALE 할 수 있습니다. " + "More. " * 100))
    cli("ask", "First question")
    cli("ask", "Second question")
    row, snippet = cli("show", "--search", "stale", "캐시").stdout.splitlines()
    assert row.endswith("First question")
    assert "캐시는 STALE 할 수" in snippet
    assert len(snippet) < 220
    assert "have all of these words" in cli("show", "--search=absent").stdout
    assert "Give it no ID" in cli("show", "last", "--search=stale").stderr


def test_show_opens_with_the_conclusion(cli, model):
    model.script(say("See notes.txt:40."), say(JUDGED), say("Later."))
    cli("ask", "Does it round?")
    cli("conclude", "last")
    cli("ask", "--discussion=last", "And now?")
    opening, _, turns = cli("show", "last").stdout.partition("## You")
    assert "## Conclusion" in opening
    assert "The discussion went on after it." in opening
    assert "do not exist: `absent.py:9`" in opening
    assert "do not exist: `notes.txt:40`" in turns
    assert "Tokens: " in turns


@pytest.mark.slow
def test_show_opens_with_the_verdict_and_the_reasons_of_dismissals(cli, model, changed):
    model.script(reports(finding(), finding("A <b>leak</b>", 1)), reports())
    cli("review")
    cli("review", "--discussion=last", "--dismiss=F1: the caller checks it")
    opening = cli("show", "last").stdout.partition("## You")[0]
    assert "## Verdict: findings" in opening
    assert "- F2 [P1] A &lt;b>leak&lt;/b> (notes.txt:1)." in opening
    assert "- Dismissed: F1 Off by one (the caller checks it)" in opening


def test_show_has_no_path_outside_the_project(cli, user, model, git):
    write(log := user.home / "private/build.log", "text\n")
    write(other := user.root / "client x/plan.txt", "text\n")
    said = f"See {user.project}/notes.txt:1, file://{log}, '{other}', /api/users and /dev/null."
    cut_in_a_folder = run(f"cat ~/{'private' * 40}/build.log")
    command = run(f"cd {user.project} && cat {log} ~/private/build.log")
    model.script(command, cut_in_a_folder, say(said))
    cli("ask", "Why?", "--file", log)
    shown = cli("show", "last").stdout
    assert str(user.root) not in shown
    assert "private" not in shown
    assert "See notes.txt:1, file://…/build.log" in shown
    assert "/api/users and /dev/null" in shown


@pytest.mark.slow
async def test_following_a_review_shows_its_findings_and_no_json(host, user, model, changed, gate):
    text = report(finding())
    model.script(gate.say(text[:40], text[40:]))
    turn = await host.review()
    await host.read_until(turn, answer)
    words = COMMAND, "show", "--follow", turn["discussionId"]
    follower = await asyncio.create_subprocess_exec(*words, env=user.env, stdout=PIPE)
    await follower.stdout.readuntil(b"uncommitted changes")
    gate.set()
    rest = (await follower.communicate())[0].decode()
    assert "[P1] Off by one" in rest
    assert '"reviewed"' not in rest


def test_a_committed_branch_is_told_its_base(cli, changed):
    changed("switch", "-qc", "topic")
    changed("commit", "-qam", "work")
    assert "--base main" in cli("review").stderr
    changed("switch", "-q", "main")
    assert "--base" not in cli("review").stderr


def test_a_commands_help_has_its_own_flags_first(cli):
    shown = cli("show", "--help").stdout
    assert shown.index("  --follow") < shown.index("--cwd")


@pytest.mark.slow
def test_a_hint_names_a_command_that_runs_where_ours_is_not_on_path(cli, model, changed):
    model.default = reports()
    bare = {"PATH": "/usr/bin:/bin"}
    hint = cli("review", env=bare).stderr.rpartition("Review again with: ")[2]
    assert "No findings" in cli("-c", hint, command=["sh"], env=bare).stdout


@pytest.mark.slow
def test_the_hint_of_patch_applies_all_of_it_from_a_subfolder(cli, user, model, git):
    write((sub := user.project / "sub") / "a", "old\n")
    model.script(run('cd "$CODEX_DISCUSSION_COPY"; echo new | tee sub/a notes.txt'), say("Done."))
    cli("ask", "--scratch", "Try.")
    done = cli("patch", "last", cwd=sub)
    form = done.stderr.rpartition("Use: ")[2]
    cli("-c", form, command=["sh"], cwd=sub, stdin=done.stdout.encode())
    assert (user.project / "notes.txt").read_text() == (sub / "a").read_text() == "new\n"
