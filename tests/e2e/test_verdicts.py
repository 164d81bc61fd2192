"""A verdict rests on what the server sent, and a finding leaves only for a reason."""

import json
import os
import random
import shutil

import pytest

from host import eventually, latest, refused
from reviews import CHECK, FIX, brief_in, finding, ids_in, proved, proves, reports, statuses
from scripted_model import HttpError, run, say
from traps import in_copy, output_of, write


def sent(model):
    return json.dumps([request.body for request in model.requests], ensure_ascii=False)


def reviewed(cli, *words):
    done = cli("review", "--format=json", *words)
    return done.returncode, json.loads(done.stdout)["results"][0]


@pytest.fixture
def vault(user, git):
    """A tracked folder and file that are hidden, with edits before and after them."""
    write(user.project / ".gitattributes", "* diff\n")
    for name in ("a", "vault/key", "m.secret", "z"):
        write(user.project / name, "old\n" if len(name) == 1 else "secret-1\n")
    git("add", ".")
    git("commit", "-qm", "second")
    for name in "az":
        write(user.project / name, f"new {name}\n")
    return "--deny-read=vault", "--deny-read=*.secret"


@pytest.mark.parametrize("how", ["review", "discussion", "scratch", "project scope"])
async def test_codexs_own_git_prints_no_hidden_file(launch, user, model, git, vault, how):
    write(user.project / "vault/staged", "secret-2\n")
    git("add", "vault/staged")
    looks = "git diff; git diff HEAD; git diff --cached; git show; git status -sv; git diff HEAD~"
    model.script(run(f"{looks}; cd /; git -C {user.project} diff HEAD"), in_copy(looks), reports())
    host = await launch(*vault, *["--read-scope=project"] * (how == "project scope"))
    await host.result(
        await (host.review() if how == "review" else host.start(scratch=how == "scratch"))
    )
    output = model.requests[1].command_output
    assert "+new a" in output
    assert "+new z" in output
    assert " D " not in output
    assert "secret-" not in sent(model)


async def test_codexs_git_prints_no_hidden_file_of_a_submodule(host, user, model, git):
    write((inner := user.project / "inner") / "notes.txt", "plain\n")
    git("init", "-q", inner)
    git("-C", inner, "add", ".")
    git("-C", inner, "commit", "-qm", "first")
    git("submodule", "add", "-q", "./inner")
    write(inner / ".env", "secret-1\n")
    write(inner / "notes.txt", "edited\n")
    git("-C", inner, "add", ".")
    output = await output_of(host, model, run("git -C inner diff --cached"))
    assert "+edited" in output
    assert "secret-" not in sent(model)


async def test_codexs_git_sees_what_is_staged_between_turns(launch, model, git, vault):
    host = await launch(*vault)
    turn = await host.ask()
    git("add", "a")
    assert "+new a" in await output_of(host, model, run("git diff --cached"), after=turn)


def test_a_change_that_hides_itself_does_not_pass(cli, user, model, git):
    write(user.project / ".codex-discussion.toml", 'deny_read = ["evil.py"]')
    write(user.project / "evil.py", "pass")
    model.script(reports(), reports(finding(priority=3)))
    code, result = reviewed(cli)
    assert code == 2
    assert result["review"]["verdict"] == "notReviewed"
    assert result["review"]["coverage"] == {
        "files": 2,
        "seen": 1,
        "unseen": [{"path": "evil.py", "reason": "hidden"}],
    }
    assert "The change itself hides: evil.py" in result["warnings"]
    shown = cli("review", "--fail-on=P1")
    assert shown.returncode == 2
    assert "Reviewed 1 of 2 files" in shown.stdout


def test_a_binary_file_is_named_and_does_not_rule_out_a_pass(cli, user, model, changed):
    write(user.project / "picture", "\0")
    model.script(reports())
    code, result = reviewed(cli)
    assert code == 0
    assert result["review"]["verdict"] == "clean"
    assert result["warnings"] == ["Not sent, as binary: picture"]


async def test_the_rules_are_those_from_before_the_change(host, user, model, git):
    write(user.project / "CLAUDE.md", "old-rule")
    (user.project / "AGENTS.md").symlink_to("CLAUDE.md")
    git("add", ".")
    git("commit", "-qm", "rules")
    write(user.project / "CLAUDE.md", "new-rule")
    write(user.project / "AGENTS.override.md", "added-rule")
    result = await host.result(await host.review())
    instructions = str(model.requests[-1].texts("developer"))
    assert [age for age in ("old", "new", "added") if f"{age}-rule" in instructions] == ["old"]
    assert str(result["warnings"]).count("rules from before it") == 2


async def test_a_commit_comes_with_its_message_and_no_word_about_a_clean_disk(host, model, changed):
    changed("commit", "-qam", "Cannot fail")
    await host.result(await host.review(commit="HEAD"))
    assert brief_in(model.requests[-1])["commitMessages"] == ["Cannot fail"]
    assert "files on disk differ" not in model.requests[-1].question


def test_an_edit_during_the_review_does_not_change_the_round(cli, user, model, changed):
    def edit(request):
        write(user.project / "notes.txt", "edited meanwhile\nbeta\n")
        return []

    model.script([edit, reports(finding("Second", 2), finding("First", 1))])
    shown = cli("review").stdout
    assert "notes.txt:2, confidence 0.8\n      2 | gamma" in shown
    assert "notes.txt:1, confidence 0.8, outside the diff\n      1 | alpha" in shown


async def test_a_finding_that_is_only_left_out_stands(host, user, model, changed):
    model.script(reports(finding(priority=0), finding("Wrong"), finding("Unwanted")))
    turn = await host.result(await host.review())
    model.script(reports(withdrawn=[{"id": "F2", "reason": "I misread it."}]), reports())
    second = await host.result(await host.review(**latest(turn), dismiss="F3: By design."))
    assert brief_in(model.requests[-1])["ledger"]["dismissed"]["F3"]["reason"] == "By design."
    assert "Nothing has changed" in model.requests[-1].question
    settled = {key: second["review"][key] for key in ("resolved", "withdrawn", "dismissed")}
    assert ids_in(second) == ["F1"]
    assert settled == {
        "resolved": [],
        "withdrawn": [{"id": "F2", "reason": "I misread it."}],
        "dismissed": ["F3"],
    }
    write(user.project / "notes.txt", "alpha\nmended\n")
    third = (await host.result(await host.review(**latest(turn))))["review"]
    assert third["verdict"] == "clean"
    assert third["resolved"] == ["F1"]


async def test_an_edit_is_shown_until_a_round_has_completed(launch, host, user, model, changed):
    def refuse(request):
        raise HttpError(400, message="no")

    model.script(reports(finding()), refuse, say("Hm."), reports())
    turn = await host.result(await host.review())
    write(user.project / "notes.txt", "alpha\nmended\n")
    for _ in range(2):
        assert ids_in(await host.result(await host.review(**latest(turn)))) == ["F1"]
    later = await launch()
    assert (await later.result(await later.review(**latest(turn))))["review"]["resolved"] == ["F1"]
    assert "-gamma\n2 +mended" in model.requests[-1].question.partition("<since-")[2]


async def test_a_finding_in_a_file_that_is_no_longer_shown_stands(host, user, model, changed):
    model.script(reports(finding()), reports(), reports())
    turn = await host.result(await host.review())
    write(user.project / "other", "new\n")
    assert ids_in(await host.result(await host.review(**latest(turn), paths="other"))) == ["F1"]
    write(user.project / "notes.txt", "\0")
    assert ids_in(await host.result(await host.review(**latest(turn), paths="."))) == ["F1"]


async def test_a_finding_of_a_round_that_was_cut_short_needs_a_change_after_it(
    launch, user, model, faulty
):
    host = await launch()
    model.script(reports(), reports(finding(path="value", line=1)), reports())
    turn = await host.result(await host.review())
    write(user.project / "value", "worse\n")
    cut = await host.review(**latest(turn), testCommand="sleep 600")
    await host.read_until(cut, lambda page: page["activity"]["phase"] == "proving")
    await host.cancel(cut)
    assert ids_in(await host.result(await host.review(**latest(turn), runTests=False))) == ["F1"]


async def test_a_round_that_is_cancelled_among_its_checks_resolves_nothing(
    host, user, model, changed, gate
):
    model.script(reports(finding()), reports(finding("Another", 1)), gate.say("half"))
    turn = await host.result(await host.review())
    write(user.project / "notes.txt", "alpha\nmended\n")
    cut = await host.review(**latest(turn), verify=True)
    await eventually(lambda: len(model.requests) == 3)
    await host.cancel(cut)
    result = await host.result(cut)
    assert ids_in(result) == ["F1", "F2"]
    assert result["review"]["resolved"] == []


async def test_a_round_that_is_no_review_runs_no_check(host, model, faulty):
    model.script(reports(finding(), reviewed=False))
    result = await host.result(await host.review(prove=True, verify=True))
    assert result["review"]["verdict"] == "notReviewed"
    assert len(model.requests) == 1


async def test_a_text_only_discussion_gets_no_review_and_no_copy(host, model, faulty):
    turn = await host.ask(explore=False)
    for attempt in (host.review(**latest(turn)), host.reply(turn, scratch=True)):
        assert "reads no file" in (await refused(attempt, "INVALID_ARGUMENT"))["message"]
    assert len(model.requests) == 1


def test_without_its_record_a_proven_finding_is_neither_resolved_nor_a_pass(
    cli, user, model, faulty
):
    model.script(*proves(proved("real", CHECK, fix=FIX)), reports(withdrawn=["F1"]))
    again = "--discussion", reviewed(cli, "--prove")[1]["discussionId"]
    shutil.rmtree(user.codex_home / "codex-discussion")
    assert cli("review", "--recheck", again[1]).returncode == 2
    code, result = reviewed(cli, *again, "--fail-on=proven")
    assert code == 2
    assert statuses(result) == {"real": "inconclusive"}


def test_prove_stays_on_until_the_terminal_turns_it_off(cli, user, model, faulty):
    model.default = reports()
    again = "--discussion", reviewed(cli, "--prove")[1]["discussionId"]
    reviewed(cli, *again)
    assert brief_in(model.requests[-1])["prove"]
    model.script(reports(finding(proof="proof-1")))
    assert reviewed(cli, *again, "--no-prove")[1]["review"]["findings"][0]["proof"] is None


@pytest.mark.parametrize(
    "form", ["{project}/lib/x.py", "../lib/x.py", "b/lib/x.py", "{copy}/lib/x.py"]
)
async def test_a_path_is_given_from_the_project(host, user, model, git, form):
    write(user.project / "lib/x.py", "one\ntwo\n")
    (user.project / "app").mkdir()
    copy = user.home / ".cache/codex-discussion/copies/abc/0/project"
    model.script(reports(finding(path=form.format(project=user.project, copy=copy))))
    result = await host.result(await host.review(cwd=str(user.project / "app")))
    assert [(f["path"], f["inDiff"]) for f in result["review"]["findings"]] == [
        ("../lib/x.py", True)
    ]


ODD = ["n.ipynb", "wide.ps1", "legacy.c", "app.min.js"]
NAMES = [
    *ODD,
    "a.py",
    "b c.txt",
    "-d",
    "é/[f]*.md",
    'q"\\uote',
    "new\nline",
    "deep/er/g.rs",
    ":(top)h",
]
HIDDEN = ["vault/a.py", "deep/Vault/b", "x y.secret"]
SETTINGS = {
    "diff.noprefix": "true",
    "diff.renames": "copies",
    "diff.relative": "true",
    "core.quotePath": "true",
    "core.autocrlf": "input",
    "core.splitIndex": "true",
    "core.untrackedCache": "true",
    "status.showUntrackedFiles": "no",
    "color.ui": "always",
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("REPOSITORIES", 6))))
async def test_no_hidden_byte_is_sent_and_every_changed_file_is_accounted_for(
    launch, user, model, git, seed
):
    chance, project, texts = random.Random(seed), user.project, {}

    def text_for(name):
        sign = "secret" if name in HIDDEN else "plain"
        return f"{sign}-{chance.getrandbits(48):x}\n" + "\0" * (chance.random() < 0.1)

    def files():
        paths = (project / name for name in NAMES + HIDDEN)
        return {str(p.relative_to(project)): texts[p.read_bytes()] for p in paths if p.exists()}

    def save(path, text):
        notebook = json.dumps({"cells": [{"cell_type": "code", "source": text}]})
        content = {
            "n.ipynb": notebook.encode(),
            "wide.ps1": text.encode("utf-16"),
            "legacy.c": f"{text}가".encode("cp949"),
        }.get(path.name, text.encode())
        texts[content] = text
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def disturb(staged):
        for name in chance.sample(NAMES + HIDDEN, 10):
            group = HIDDEN if name in HIDDEN else NAMES
            action, path = chance.choice(["write", "write", "delete", "rename"]), project / name
            if action == "write" or not path.exists():
                save(path, text_for(name))
            elif action == "delete":
                path.unlink()
            else:
                (other := project / chance.choice(group)).parent.mkdir(parents=True, exist_ok=True)
                path.rename(other)
        if staged:
            git("add", "--all")
        return files()

    for key in chance.sample(sorted(SETTINGS), 4):
        git("config", chance.choice(["--global", "--local"]), key, SETTINGS[key])
    write(project / ".gitattributes", chance.choice(["* -diff", "* diff", "* text=auto", ""]))
    states = []
    for _ in range(2):
        states.append(disturb(staged=True))
        git("commit", "--allow-empty", "-qm", "more")
    states += [disturb(staged=True), disturb(staged=False)]

    host = await launch("--deny-read=vault", "--deny-read=*.secret")
    for target, old, new in [
        ({"commit": "@"}, 0, 1),
        ({"staged": True}, 1, 2),
        ({}, 1, 3),
        ({"base": "@~"}, 0, 3),
    ]:
        model.script(
            run("git diff HEAD; git diff --cached; git diff @~; git show; true"), reports()
        )
        result = await host.result(await host.review(**target))
        message, coverage = model.requests[-1].question, result["review"]["coverage"]
        assert "secret-" not in sent(model)
        named = {each["path"] for each in coverage["unseen"]}
        before, after = states[old], states[new]
        for name in (n for n in before | after if before.get(n) != after.get(n) and n not in named):
            line = after.get(name, before.get(name)).partition("\n")[0]
            is_renamed = line in str(before) and line in str(after)
            assert name not in HIDDEN
            assert line in message or is_renamed, name
        assert coverage["files"] == coverage["seen"] + len(named)
