"""Each changed file is sent in a form that can be read, or named as left out."""

from codex_discussion_mcp.git.state import MAX_STORED_BYTES
from reviews import finding, notebook, reports
from traps import write


async def test_a_notebook_is_reviewed_by_its_cells(rounds, user, model, committed):
    committed({"a.ipynb": notebook("import os", "x = 1\ny = 2"), "b.ipynb": notebook("same")})
    write(
        user.project / "a.ipynb", text := notebook("import os", "x = 1\ny = 0", plot="A" * 200_000)
    )
    write(user.project / "b.ipynb", notebook("same", plot="B"))
    model.script(reports(finding(line=5, path="a.ipynb")))
    result = await rounds()
    assert "\n-y = 2\n5 +y = 0\n" in model.requests[0].question
    assert "AAAA" not in model.requests[0].question
    (found,) = result["review"]["findings"]
    assert found["cell"] == 2
    assert found["inDiff"]
    assert text.split("\n")[found["startLine"] - 1].strip() == '"y = 0"'
    assert result["review"]["coverage"]["unseen"] == [{"path": "b.ipynb", "reason": "generated"}]


async def test_odd_text_is_sent_and_bundles_are_not(rounds, user, model, git):
    def save(word):
        (user.project / "legacy.c").write_bytes(f'puts("{word}");\n'.encode("cp949"))
        (user.project / "run.ps1").write_bytes(f"Write-Host {word}\r\n".encode("utf-16"))
        (user.project / "key.ts").write_bytes(f'const key = "{word}\0";\n'.encode())
        for name in ("app.min.js", "app.js.map"):
            write(user.project / name, word * 100_000)

    save("가")
    git("add", ".")
    git("commit", "-qm", "more")
    save("나")
    (user.project / "new.ps1").write_bytes("exit 1\n".encode("utf-16"))
    model.script(reports())
    result = await rounds()
    sent = model.requests[0].question
    assert '-puts("\\xb0\\xa1");\n1 +puts("\\xb3\\xaa");' in sent
    assert "1 +Write-Host 나" in sent
    assert "1 +exit 1" in sent
    assert '1 +const key = "나␀";' in sent
    assert "legacy.c" in next(text for text in result["warnings"] if "Not UTF-8" in text)
    assert {each["reason"] for each in result["review"]["coverage"]["unseen"]} == {"generated"}
    assert result["exit"] == 0


async def test_a_huge_file_that_the_change_deletes_is_named_and_not_sent(
    rounds, user, model, committed
):
    committed({"dump.sql": "insert;\n" * (MAX_STORED_BYTES // 8 + 1)})
    (user.project / "dump.sql").unlink()
    write(user.project / "a.py", "a\n")
    unseen = (await rounds())["review"]["coverage"]["unseen"]
    assert unseen == [{"path": "dump.sql", "reason": "tooLarge"}]


async def test_a_binary_file_is_named_and_does_not_rule_out_a_pass(rounds, user, model, changed):
    write(user.project / "picture", "\0")
    model.script(reports())
    result = await rounds()
    assert result["exit"] == 0
    assert result["review"]["verdict"] == "clean"
    assert result["warnings"] == ["Not sent, because they are binary: picture"]
