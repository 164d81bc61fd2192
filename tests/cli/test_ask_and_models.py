"""`ask` with its further inputs, and `models`."""

import json

from scripted_model import run, say


def test_ask_with_scratch_gives_the_patch(cli, model, git):
    model.script(run('echo new > "$CODEX_DISCUSSION_COPY/added.txt"'), say("Done."))
    assert "+new" in cli("ask", "--scratch", "--json", "Try it.").stdout


def test_ask_takes_stdin_files_and_a_schemas_file(cli, user, model):
    (user.project / "schema.json").write_text('{"type": "object"}')
    options = ["--json", "--answer-schema", "schema.json", "--file", "notes.txt"]
    done = cli("ask", "Review", "this", *options, "-", stdin="+café\r\n".encode())
    request = model.requests[-1]
    assert request.texts("user")[-2] == "Review this\n\n+café\n"
    assert "alpha" in request.question
    assert request.body["text"]["format"]["schema"] == {"type": "object"}
    assert json.loads(done.stdout)["results"][0]["status"] == "completed"
    unread = cli("ask", "is", "a", "-", "b", "right?", stdin=b"a diff")
    assert unread.stdout == "echo: is a - b right?\n"
    assert "was not sent" in unread.stderr
    assert "stdin is empty" in cli("ask", "Review this", "-").stderr


def test_models_marks_the_defaults(cli, user):
    user.configure(model="gpt-5.5", model_reasoning_effort="high")
    assert cli("models").stdout.split()[:4] == ["gpt-5.5*", "low", "medium", "high*"]


def test_native_windows_is_sent_to_wsl(cli):
    done = cli("doctor", setup="import os; os.name = 'nt'")
    assert done.returncode == 1
    assert "WSL" in done.stderr


def test_a_model_with_no_effort_is_named_alone(cli, user):
    user.configure(model="smol")
    assert "(smol)\n" in cli("ask", "hi").stderr


def test_an_endless_schema_file_is_refused_unread(cli, user):
    with open(file := user.root / "schema.json", "wb") as schema:
        schema.write(b"[" * 300_000)
        schema.truncate(2**40)  # A sparse file, which no machine could read into memory.
    assert "over 64,000 characters" in cli("ask", "Why?", "--answer-schema", file).stderr
