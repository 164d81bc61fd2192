"""What a person sees, in a real pseudo-terminal of 80 columns."""

import json
import os
import re
import shutil
import subprocess

import pytest
from rich.cells import cell_len

import forked
from hook_events import PROMPT, STOP
from host import COMMAND, eventually
from in_a_terminal import VARIABLES, drawn_by, open_terminal, read_screen
from reviews import CHECK, finding, proving, report, reports
from scripted_model import run, say
from traps import write

ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
KOREAN = "마지막 쪽이 사라집니다. " * 12


@pytest.fixture
def screen(user):
    def screen(*words, rows=100, **env):
        ours, theirs = open_terminal(rows)
        env = VARIABLES | user.env | env
        process = forked.fork([COMMAND, *words], env, user.project, [theirs] * 3, user.setup)
        os.close(theirs)
        drawn = b"".join(read_screen(ours))
        process.join()
        return drawn.decode()

    return screen


def lines_of(drawn):
    return re.split(r"[\r\n]+", ESCAPE.sub("", drawn))


def test_an_answer_streams_and_is_rendered(user, model, gate):
    model.script(run("cat notes.txt"), gate.say(f"**First** {KOREAN}\n\nNext", " and the rest."))
    drawn = b""
    for piece in drawn_by([COMMAND, "ask", "Why?"], user.env, user.project):
        drawn += piece
        if b"Next" in drawn:  # The model says no more until this has been seen.
            gate.set()
    lines = lines_of(drawn.decode())
    assert any("Next and the rest." in line for line in lines)
    assert "Ran: cat notes.txt" in lines
    assert "**" not in drawn.decode()
    assert max(cell_len(line) for line in lines if "사라" in line) <= 80


@pytest.mark.slow
def test_an_answer_that_starts_again_is_marked_and_keeps_its_lines(user, model, gate):
    def hang_up():
        gate.pause(None)
        raise ConnectionError

    model.script(say("First.\n\nMore", after_delta=hang_up), say("Second\nline"))
    drawn = b""
    for piece in drawn_by([COMMAND, "ask", "Why?"], user.env, user.project):
        drawn += piece
        if b"More" in drawn:
            gate.set()
    shown = "\n".join(line.strip() for line in lines_of(drawn.decode()))
    assert re.search(r"First.*starts its answer again.*\nSecond\nline", shown, re.DOTALL)


def test_a_models_text_is_never_markup(screen, model):
    model.script(say("[red]List<String>[/red] :smile: \x1b]0;title\x07 [a](http://b) &#x202e;"))
    drawn = screen("ask", "Why?", NO_COLOR="1")
    assert "[red]List<String>[/red] :smile:" in drawn
    assert "http://b" in drawn
    assert not re.search("\x1b]|\u202e|\x1b\\[(\\d;)?3\\dm", drawn)


@pytest.mark.slow
def test_one_blank_line_parts_the_blocks_and_code_keeps_its_own(screen, cli, model):
    model.script(say("One\n\n| a |\n| - |\n| b |\n\n```\nc\n\n\nd\n```\n\n- Two"))
    cli("ask", "Why?")
    lines = [line.strip("▌ ") for line in ESCAPE.sub("", screen("show", "last")).splitlines()]
    answer = lines[lines.index("One") : lines.index("• Two")]
    assert [line for line in answer if "─" not in line] == [
        *("One", "", "a", "b", ""),
        *("c", "", "", "d", ""),
    ]


@pytest.mark.slow
def test_a_review_is_short_and_ends_with_its_findings_and_commands(screen, model, faulty):
    steps = proving(f"seq 200; {CHECK}", "echo '-- a case' > case.sql", fix="echo right > value")
    model.script(*steps, reports(finding(KOREAN, 1, path="value", proof="proof-1")))
    drawn = screen("review", "--prove")
    lines = lines_of(drawn[drawn.index("Review: uncommitted") :])
    assert len(lines) < 50
    assert "+-- a case" in map(str.strip, lines)
    assert "\x1b[1;31mF1 [P1]" in drawn
    assert re.search(r"1 finding.*F1.*patch \w{8} F1 .*--recheck", " ".join(lines))


@pytest.mark.slow
def test_the_list_fits_and_any_end_of_an_id_works(screen, cli):
    whole = json.loads(cli("ask", KOREAN, "--json").stdout)["results"][0]["discussionId"]
    drawn = screen("show", TZ="Asia/Seoul")
    assert max(map(cell_len, lines_of(drawn))) <= 80
    assert (whole[-8:] in drawn, whole in drawn) == (True, False)
    assert [whole in cli("show", part).stdout for part in (whole[:5], whole[-5:])] == [True, True]


@pytest.mark.slow
def test_long_output_goes_to_the_pager(screen, cli, model):
    model.script(say("A line.\n\n" * 30))
    cli("ask", "Why?")
    assert "paged:" in screen("show", "last", rows=20, PAGER="sed s/^/paged:/")


@pytest.mark.slow
async def test_follow_finds_the_running_review_of_a_hook(cli, hook, user, model, gate, git):
    cli("ask", "An older question")
    hook(PROMPT)
    write(user.project / "a.py", "a\n")
    model.script(gate.say(" ", report()))
    how = {"env": user.env, "cwd": user.project, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([COMMAND, "hook", "claude"], stdin=subprocess.PIPE, **how) as stop:
        json.dump(STOP | {"session_id": "s", "cwd": str(user.project)}, stop.stdin)
        stop.stdin.close()
        await eventually(lambda: len(model.requests) == 2)
        with subprocess.Popen([COMMAND, "show", "--follow"], **how) as follow:
            follow.stdout.read(1)
            gate.set()
            assert "agent's work" in follow.stdout.read()


@pytest.mark.slow
def test_one_patch_has_two_proofs_that_add_to_one_file(cli, user, model, git):
    write(user.project / "tests.txt", "old\n")
    steps = [
        step
        for name in ("a", "b")
        for step in proving(f"test -e {name}", f"echo {name} >> tests.txt", f"echo 1 > {name}")
    ]
    found = finding("One", 1, proof="proof-1"), finding("Two", proof="proof-2")
    model.script(*steps, reports(*found))
    cli("review", "--prove")
    patch = cli("patch", "last", "F1", "F2").stdout
    assert cli("apply", command=["git"], stdin=patch.encode()).returncode == 0
    assert (user.project / "tests.txt").read_text() == "old\na\nb\n"
    assert (user.project / "b").exists()


def test_help_opens_with_the_commands_and_a_typo_gets_a_suggestion(cli):
    shown = cli("--help").stdout
    assert shown.index("review --base main") < shown.index("conclude") < shown.index("--cwd")
    own = cli("ask", "--help").stdout
    assert ("--position" in own, "--idle-seconds" in own) == (True, False)
    assert "Did you mean `review`?" in cli("reveiw").stderr


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_the_completion_script_is_valid(cli, shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    script = cli("completion", shell).stdout
    assert "_ARGCOMPLETE" in script
    assert cli("-n", command=[shell], stdin=script.encode()).returncode == 0


def test_flags_are_completed(cli):
    line = "codex-discussion-mcp review --pro"
    env = {"_ARGCOMPLETE": "1", "COMP_LINE": line, "COMP_POINT": str(len(line))}
    assert cli("-c", f"{COMMAND} 8>&1", command=["bash"], env=env).stdout.strip() == "--prove"


def test_a_pipe_loads_no_drawing_library(cli):
    loaded = cli("ask", "Why?", command=[COMMAND], env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert ("asyncio" in loaded, " rich" in loaded) == (True, False)


def test_github_gets_our_warnings_first_and_a_pointer_last(cli, user, model, changed):
    write(user.project / "uv.lock", "x\n")
    model.script(reports(*(finding(f"Defect {number}", priority=2) for number in range(12))))
    lines = cli("review", "--format=github").stdout.splitlines()
    assert (len(lines), "uv.lock" in lines[0], "4 more" in lines[-1]) == (10, True, True)


@pytest.mark.slow
def test_code_in_a_table_and_a_found_conclusion_are_shown_as_written(cli, model):
    judged = json.dumps({"points": [], "recommendation": "[A] needs a mutex."})
    model.script(say("| a |\n| - |\n| `b<c>` |"), say(judged))
    cli("ask", "Why?")
    cli("conclude", "last")
    assert "| `b<c>` |" in cli("show", "last").stdout
    assert cli("show", "--search", "mutex").stdout.endswith("the caller needs a mutex.\n")
