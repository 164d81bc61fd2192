"""What passes between the app-server and the executor. No process runs."""

import base64
import itertools
import random
from pathlib import Path

import pytest

from codex_discussion_mcp.gate import output
from codex_discussion_mcp.gate.rules import MAX_ENDED_COMMANDS, GateRules
from codex_discussion_mcp.gate.sandbox import sandbox_of
from codex_discussion_mcp.masking.masker import Masker
from made_up_keys import GITHUB

MASK = b"[masked GitHub token]"
_ids = itertools.count()


def entry(path, access):
    return {"path": {"type": "path", "path": Path(path).as_uri()}, "access": access}


def sandbox(*entries):
    file_system = {"type": "restricted", "entries": list(entries)}
    return {"permissions": {"type": "managed", "file_system": file_system}}


def request(method, **params):
    return {"id": next(_ids), "method": method, "params": params}


def event(kind, seq, **params):
    return {"method": f"process/{kind}", "params": {"processId": "p", "seq": seq, **params}}


def printed(seq, data, stream="stdout"):
    return event("output", seq, stream=stream, chunk=base64.b64encode(data).decode())


def text_of(chunks, stream="stdout"):
    return b"".join(base64.b64decode(c["chunk"]) for c in chunks if c.get("stream") == stream)


def params_of(outbox):
    return [message["params"] for message in outbox.to_codex]


def start(rules, process_id="p"):
    params = {"processId": process_id, "metadata": {"threadId": "t"}, "sandbox": sandbox()}
    rules.from_codex(started := request("process/start", **params))
    return started


def answer(rules, asked, **body):
    assert rules.from_codex(asked).to_executor
    (message,) = rules.from_executor([{"id": asked["id"], **body}], 0).to_codex
    return message


@pytest.fixture
def rules():
    default_sandbox = sandbox(entry("/p", "read"))
    return GateRules(Masker(), lambda path: path.name == "없음", default_sandbox)


@pytest.mark.parametrize(
    "asked",
    [
        request("environmentConfig/read", sandbox=sandbox()),
        request("http/request"),
        request("fs/open", sandbox=sandbox()),
        request("some/future/method"),
        request("process/start", processId="p"),
        request("process/start", processId="p", sandbox={"permissions": {"type": "disabled"}}),
        request("fs/readFile", path="file:///a", sandbox={"permissions": {"type": "disabled"}}),
        request("fs/writeFile", path="file:///a", sandbox=None),
    ],
)
def test_unknown_methods_and_work_without_a_sandbox_are_refused(rules, asked):
    outbox = rules.from_codex(asked)
    assert outbox.to_executor == []
    assert [(each["id"], "error" in each) for each in outbox.to_codex] == [(asked["id"], True)]


def test_a_read_without_a_sandbox_is_given_the_default_one(rules):
    def sandbox_sent(method, also_denied=()):
        asked = request(method, path="file:///p/a", sandbox=None)
        outbox = rules.from_codex(asked, also_denied)
        return [sent["params"]["sandbox"] for sent in outbox.to_executor]

    with_denial = sandbox(entry("/p", "read"), entry("/p/.env", "deny"))
    assert sandbox_sent("fs/readFile", [Path("/p/.env")]) == [with_denial]
    assert sandbox_sent("fs/walk") == [sandbox(entry("/p", "read"))]


def test_a_profiles_table_becomes_a_sandbox():
    table = {":minimal": "read", "/앱 [2]": "read", "/p/.env": "deny", "/p/**/*.pem": "deny"}
    assert sandbox_of(table, Path("/p"))["permissions"]["file_system"]["entries"] == [
        {"path": {"type": "special", "value": {"kind": "minimal"}}, "access": "read"},
        entry("/앱 [2]", "read"),
        entry("/p/.env", "deny"),
        {"path": {"type": "glob_pattern", "pattern": "/p/**/*.pem"}, "access": "deny"},
    ]


def test_nothing_unasked_comes_from_the_executor(rules):
    unasked = [{"method": "process/future", "params": {"text": GITHUB}}, printed(1, b"a\n")]
    unasked += [{"id": 1, "method": "network/ask", "params": {}}, {"id": "probe", "result": {}}]
    assert rules.from_executor(unasked, 0).to_codex == []


def test_capabilities_are_switched_off(rules):
    offered = {"environmentConfigRead": True, "linuxSomething": True, "future": {"a": 1}}
    left = {"capabilities": {"environmentConfigRead": False, "linuxSomething": True}}
    info = {"capabilities": dict(offered)}
    assert answer(rules, request("environment/info"), result=info)["result"] == left
    greeting = {"environmentInfo": {"capabilities": dict(offered)}}
    assert answer(rules, request("initialize"), result=greeting)["result"] == {
        "environmentInfo": left
    }


def test_a_missing_path_needs_no_executor(rules):
    missing = rules.from_codex(request("fs/getMetadata", path=Path("/a/없음").as_uri()))
    assert (missing.to_executor, missing.to_codex[0]["error"]["code"]) == ([], -32004)
    assert rules.from_codex(request("fs/getMetadata", path="file:///a")).to_executor


def test_paths_that_were_hidden_since_are_denied(rules):
    given = sandbox(entry("/p", "read"), entry("/p/keys/a.pem", "deny"))
    asked = request("process/start", processId="p", sandbox=given)
    (sent,) = rules.from_codex(asked, [Path("/p/keys"), Path("/p/.env")]).to_executor
    expected = sandbox(entry("/p", "read"), entry("/p/keys", "deny"), entry("/p/.env", "deny"))
    assert sent["params"]["sandbox"] == expected


@pytest.mark.parametrize(
    ("path", "before", "is_masked"),
    [("/p/SKILL.md", b"", True), ("/copy/a.py", b"", False), ("/p/a.png", bytes(99), False)],
)
def test_a_file_that_codex_reads_is_masked_unless_it_may_be_written_back(
    rules, path, before, is_masked
):
    content = before + b" " + GITHUB.encode()
    asked = request("fs/readFile", path=f"file://{path}", sandbox=sandbox(entry("/copy", "write")))
    result = answer(rules, asked, result={"dataBase64": base64.b64encode(content).decode()})
    assert base64.b64decode(result["result"]["dataBase64"]) == (
        b" " + MASK if is_masked else content
    )


def test_an_errors_message_is_masked(rules):
    error = {"code": 1, "message": f"said {GITHUB}", "data": GITHUB}
    assert GITHUB not in str(answer(rules, request("environment/info"), error=error))


@pytest.mark.parametrize("seed", range(50))
def test_events_in_any_order_and_batches_arrive_masked_numbered_and_whole(rules, seed):
    chance = random.Random(seed)
    data = f"a {GITHUB} 한글 {GITHUB}".encode()
    pieces = []
    for stream in ("stdout", "stderr"):
        cuts = sorted([0, len(data), *chance.sample(range(len(data)), 6)])
        pieces.append([(data[a:b], stream) for a, b in itertools.pairwise(cuts)])
    order = chance.sample([0, 1] * 7, 14)
    order.insert(chance.randint(10, 14), None)
    events = [
        event("exited", seq, exitCode=3) if each is None else printed(seq, *pieces[each].pop(0))
        for seq, each in enumerate(order, 1)
    ]
    events.append(event("closed", len(events) + 1))
    events.sort(key=lambda each: each["params"]["seq"] + chance.random() * 3)

    start(rules)
    sent = []
    while events:
        size = chance.randint(1, 4)
        sent += params_of(rules.from_executor(events[:size], 0))
        del events[:size]
    assert [each["seq"] for each in sent] == list(range(1, len(sent) + 1))
    assert text_of(sent) == text_of(sent, "stderr") == data.replace(GITHUB.encode(), MASK)
    assert sent[-2]["exitCode"] == 3
    assert [rules.last_command_failed("t") for _ in range(2)] == [True, False]


def test_an_exit_waits_only_briefly_for_further_output(rules):
    start(rules)
    assert rules.from_executor([event("exited", 1, exitCode=0)], 5).to_codex == []
    assert rules.next_due == 5.1
    assert params_of(rules.from_executor([], 5.1))[0]["exitCode"] == 0
    assert rules.next_due is None
    assert not rules.last_command_failed("t")


def test_a_command_that_did_not_start_has_failed(rules):
    rules.from_executor([{"id": start(rules)["id"], "error": {"code": 1, "message": ""}}], 0)
    assert rules.last_command_failed("t")


def test_a_read_is_answered_from_masked_output(rules):
    start(rules)
    waiting = request("process/read", processId="p", afterSeq=0, waitMs=100)
    assert rules.from_codex(waiting).to_executor
    raw = printed(1, f"{GITHUB}\n".encode())
    raw_answer = {"id": waiting["id"], "result": {"chunks": [raw["params"]]}}
    waited = rules.from_executor([raw, raw_answer], 0).to_codex[-1]
    at_once = rules.from_codex(request("process/read", processId="p", afterSeq=0))
    assert at_once.to_executor == []
    for each in (waited, *at_once.to_codex):
        assert text_of(each["result"]["chunks"]) == MASK + b"\n"


def test_what_is_kept_for_reads_is_bounded(rules, monkeypatch):
    monkeypatch.setattr(output, "KEPT_BYTES", 100)
    start(rules)
    for seq in range(1, 100):
        rules.from_executor([printed(seq, b"a line\n")], 0)
    read = request("process/read", processId="p")
    assert len(rules.from_codex(read).to_codex[0]["result"]["chunks"]) < 10
    rules.from_executor([event("closed", 100)], 0)
    for number in range(MAX_ENDED_COMMANDS):
        start(rules, str(number))
        rules.from_codex(request("process/terminate", processId=str(number)))
    assert "error" in rules.from_codex(read).to_codex[0]
