"""What the stop hook sends to Codex, and what it keeps. Whose lines those are: test_sessions.py."""

import itertools
import json
import random
import sqlite3
import stat
from contextlib import closing

import pytest

from hook_events import PROMPT, STOP, plan
from reviews import brief_in, files_in, finding, large_change, reports
from scripted_model import HttpError, say
from traps import write

pytestmark = pytest.mark.slow


@pytest.fixture
def prompt(hook_in_process, user, git):
    return prompting(hook_in_process, user)


@pytest.fixture
def prompt_with_codex(hook, user, git):
    return prompting(hook, user)


def prompting(hook, user):
    """Gives a function for one prompt, in which the agent writes some files and stops."""
    numbers = itertools.count()

    def prompt(files, *words, said="Done.", text="Do it.", **how):
        hook(PROMPT | {"prompt_id": str(next(numbers)), "prompt": text}, *words)
        for name, content in files.items():
            write(user.project / name, content)
        return hook(STOP | {"last_assistant_message": said} | how, *words)

    return prompt


def kept(user):
    return [file for file in user.home.rglob("hooks/**/*") if file.is_file()]


def test_neither_the_users_draft_nor_reviewed_work_is_sent(prompt, user, model):
    model.default = reports()
    write(user.project / "draft.txt", "the user's\n")
    write(user.project / "notes.txt", "alpha\nbeta\nthe user's\n")
    prompt({"one.txt": "1\n"})
    prompt({"two.txt": "2\n", "notes.txt": "alpha\nbeta\nthe user's\nthe agent's\n"})
    assert list(map(files_in, model.requests)) == [["one.txt"], ["notes.txt", "two.txt"]]
    assert "+the user's" not in model.requests[1].question
    assert "4 +the agent's" in model.requests[1].question


def test_the_users_line_has_the_outcome_the_unseen_files_and_the_tokens(prompt_with_codex, model):
    model.default = reports(finding(priority=3))
    _, told = prompt_with_codex({"notes.txt": "a\nb\n", "uv.lock": "x\n"})
    assert told.startswith("Codex found 1 minor problem: Off by one (notes.txt:2).")
    assert "Not sent to Codex: uv.lock (generated)." in told
    assert "Tokens: " in told


def test_the_changed_files_rules_apply_wherever_the_agent_ends(prompt, user, model, git):
    write(user.project / "api/AGENTS.md", "rule of api\n")
    write(user.project / "web/AGENTS.md", "rule of web\n")
    git("add", ".")
    git("commit", "-qm", "rules")
    model.default = reports()
    prompt({"api/a.py": "a = 1\n"}, cwd=str(user.project / "web"))
    sent = json.dumps(model.requests[0].body)
    assert "rule of api" in sent
    assert "rule of web" not in sent


def test_a_dismissal_of_several_holds_with_no_edit_and_over_prompts(prompt, hook_in_process, model):
    model.default = reports(finding(), finding("A leak", 1))
    assert prompt({"notes.txt": "a\nb\n"})[0]
    told = hook_in_process(STOP | {"last_assistant_message": "Dismiss F1, F2: on purpose"})[1]
    assert "A leak (notes.txt:1). Its reason: on purpose." in told
    assert prompt({"other.txt": "c\n"})[0] == ""
    assert list(brief_in(model.requests[-1])["ledger"]["dismissed"]) == ["F1", "F2"]
    assert prompt({"third.txt": "d\n"})[0] == ""


def test_with_send_task_codex_gets_the_prompt_and_the_claim(prompt, model):
    model.default = reports()
    prompt({}, "--send-task", text="두 클래스에 모두 추가해 줘")
    prompt({"a.py": "a\n"}, "--send-task", text="Go on.", said="Added to both.")
    prompt({"b.py": "b\n"}, "--send-task", text="Now b.")
    first, second = (request.question for request in model.requests)
    assert "두 클래스에 모두 추가해 줘" in first
    assert "<agent_claims>\nAdded to both." in first
    assert "Now b." in second
    assert "Go on." not in second


def test_the_approved_plan_is_part_of_the_task(hook_in_process, user, model, git):
    model.default = reports()
    hook_in_process(PROMPT | {"prompt": "Make it fast."}, "--send-task")
    hook_in_process(plan("Add a cache."), "--send-task")
    write(user.project / "a.py", "a\n")
    hook_in_process(STOP | {"session_id": "with cleared context"}, "--send-task")
    assert "Make it fast." in model.requests[0].question
    assert "<approved_plan>\nAdd a cache." in model.requests[1].question
    assert files_in(model.requests[1]) == ["a.py"]


def test_without_send_task_no_prompt_is_sent_or_stored(prompt_with_codex, user, model):
    model.default = reports()
    prompt_with_codex({"a.py": "a\n"}, text="my key is secret-1", said="I used secret-2")
    assert "secret-" not in json.dumps(model.requests[0].body)
    assert [file for file in kept(user) if b"secret-" in file.read_bytes()] == []


def test_what_a_review_has_passed_is_not_reviewed_again(hook_in_process, cli, user, model, git):
    model.default = reports()
    hook_in_process(PROMPT)
    write(user.project / "a.py", "a\n")
    assert cli("review").returncode == 0
    write(user.project / "b.py", "b\n")
    hook_in_process(STOP)
    assert list(map(files_in, model.requests)) == [["a.py"], ["b.py"]]


def test_a_review_that_found_a_p1_has_passed_nothing(hook_in_process, cli, user, model, git):
    model.default = reports(finding(path="a.py", line=1))
    hook_in_process(PROMPT)
    write(user.project / "a.py", "a\n")
    cli("review")
    assert "F1" in hook_in_process(STOP)[0]


def test_a_p0_is_relayed_although_another_part_failed(hook_in_process, user, model, git):
    def review(request):
        if "src/module0.py" in files_in(request):
            raise HttpError(429, type="usage_limit_reached", message="spent")
        return reports(finding("Data loss", 1, priority=0, path="src/module1.py"))(request)

    model.default = review
    hook_in_process(PROMPT)
    large_change(user.project, modules=2)
    agent, told = hook_in_process(STOP)
    assert "[P0] Data loss" in agent
    assert "did not finish its review of the changes" in told


def test_a_lock_file_and_an_image_start_no_codex(prompt_with_codex):
    files = {"uv.lock": "x\n", "logo.png": "\x89PNG\r\n" + "\0" * 500}
    agent, told = prompt_with_codex(files, "--codex-command=absent")
    assert agent == ""
    assert told.startswith("Nothing was reviewed")


def test_work_that_a_failed_review_missed_goes_with_the_next_edit(prompt, model):
    model.script(say("Fine!"), say("Fine!"))
    model.default = reports()
    assert "did not review" in prompt({"a.py": "a\n"})[1]
    prompt({"b.py": "b\n"})
    assert files_in(model.requests[-1]) == ["a.py", "b.py"]


def test_what_is_kept_stays_small_and_private_and_has_no_secret(
    prompt_with_codex, user, model, git
):
    def size():
        files = [*kept(user), *user.home.rglob("store.sqlite*")]
        return sum(file.stat().st_size for file in files)

    noise = random.Random(0)
    text = "".join(f"{noise.randbytes(30).hex()}\n" for _ in range(50_000))
    write(user.project / "large.txt", text)
    git("add", ".")
    git("commit", "-qm", "large")
    objects = git("count-objects").split()[0]
    model.default = reports()
    sizes = []
    for number in range(4):
        prompt_with_codex({"large.txt": f"{text}{number}\n", ".env": "KEY=secret-1\n"})
        sizes.append(size())
    assert sizes[-1] - sizes[0] < len(text) / 4
    assert git("count-objects").split()[0] == objects
    (folder,) = user.home.rglob("hooks")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    secret = git("hash-object", ".env")
    assert [file for file in kept(user) if file.name == secret[2:]] == []


def test_the_record_keeps_only_the_baselines_that_a_round_can_need(prompt_with_codex, user, model):
    model.default = reports()
    for number in range(4):
        prompt_with_codex({f"{number}.py": "a\n"})
    with closing(sqlite3.connect(next(user.home.rglob("store.sqlite")))) as record:
        assert record.execute("SELECT count(*) FROM baselines").fetchone() == (1,)


def test_the_threshold_and_the_model_are_the_users(prompt_with_codex, model):
    model.default = reports(finding(priority=2))
    agent, _ = prompt_with_codex({"notes.txt": "a\nb\n"}, "--fail-on=P2", "--effort=low")
    assert "F1 [P2]" in agent
    assert model.requests[0].body["reasoning"]["effort"] == "low"


def test_last_is_the_users_discussion_and_not_the_hooks(prompt_with_codex, cli, model):
    model.default = reports()
    prompt_with_codex({"a.py": "a\n"})
    assert "agent's work" in cli("show", "last").stdout
    cli("ask", "My own question")
    prompt_with_codex({"b.py": "b\n"})
    assert "My own question" in cli("show", "last").stdout


def test_gemini_may_name_its_plan_from_the_project(hook, user, model):
    write(user.project / "docs/plans/p.md", "Drop the table.")
    model.default = reports()
    event = {"hook_event_name": "BeforeTool", "tool_name": "exit_plan_mode"}
    event["tool_input"] = {"plan_filename": "docs/plans/p.md"}
    hook(event, host="gemini", env={"GEMINI_PLANS_DIR": str(user.project / "docs/plans")})
    assert "Drop the table." in model.requests[0].question


def test_a_plan_of_dashes_and_bars_is_reviewed(hook_in_process, model):
    """A pattern that backtracks would take minutes here."""
    model.default = reports()
    assert "reviewed the plan" in hook_in_process(plan("|--|\n" * 15_000 + "- " * 10_000))[1]


@pytest.mark.parametrize(("flags", "sends"), [([], True), (["--no-send-task"], False)])
def test_install_writes_the_users_choices_and_says_where_prompts_go(cli, user, flags, sends):
    choices = ["--model=small", "--fail-on=P2", "--prove", "--timeout=1200"]
    done = cli("install", "claude", "--hook=stop", *choices, *flags)
    hooks = json.loads((user.home / ".claude/settings.json").read_text())["hooks"]
    (entry,) = hooks["Stop"][0]["hooks"]
    assert [each for each in choices if each not in entry["command"]] == []
    assert ("--send-task" in entry["command"]) == sends
    assert ("provider" in done.stdout) == sends
    assert entry["timeout"] > 1200
    assert "Codex" in entry["statusMessage"]
