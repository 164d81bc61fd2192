"""Properties of paging and framing."""

import json
from dataclasses import replace
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from codex_discussion_mcp.api.paging import Budget, Pager, fit, fit_models
from codex_discussion_mcp.api.results import EffortResult, ModelResult, Models, Waited
from codex_discussion_mcp.api.views import answer_of
from codex_discussion_mcp.codex.events import Item
from codex_discussion_mcp.codex.values import CodexTurn, Thread
from codex_discussion_mcp.discussion.turn.citations import CitationReport
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.util import wire


def stored(*record):
    turn = Turn.stored(*record)
    turn.settle(turn.codex_end)
    turn.close()
    return turn


long_texts = st.builds(
    lambda unit, times: unit * times,
    st.text('a한😀"\\\n\x00', min_size=1, max_size=8),
    st.sampled_from([1, 7, 1000, 8000, 8001]),
)


@given(st.lists(long_texts, max_size=4), st.integers(2000, 300_000), st.integers(1, 100))
@example(["a" * 200_000], 300_000, 100)
def test_cursors_give_every_character_once_within_every_limit(texts, page_bytes, limit):
    items = [Item(f"m{n}", "answer", text) for n, text in enumerate(texts)]
    turn = stored(Thread(id="d", cwd=Path()), CodexTurn(id="t", status="completed"), items)
    pager, cursor, received = Pager(page_bytes), None, {}
    while True:
        page = pager.read(turn, cursor, limit).as_json()
        assert len(wire.encode(page)) <= page_bytes
        assert len(wire.encode(page).decode()) <= 64_000
        assert len(page["messages"]) <= limit
        for chunk in page["messages"]:
            assert 0 < len(chunk["text"]) <= 8000
            assert chunk["textOffset"] == len(received.setdefault(chunk["id"], ""))
            received[chunk["id"]] += chunk["text"]
        if not (cursor := page["nextCursor"]):
            break
    assert list(received.values()) == texts


@given(st.binary(max_size=200), st.integers(1, 50), st.integers(1, 30))
@example(b"12345\n123456\n\nabc", 1, 5)
def test_lines_do_not_depend_on_how_the_bytes_arrive(data, chunk_size, limit):
    splitter = wire.LineSplitter(limit)
    chunks = [data[n : n + chunk_size] for n in range(0, len(data), chunk_size)]
    lines = [line for chunk in chunks for line in splitter.feed(chunk)]
    assert [line if isinstance(line, bytes) else None for line in lines] == [
        line if len(line) <= limit else None for line in data.split(b"\n")[:-1]
    ]


@given(st.text())
def test_any_text_survives_being_fed_a_byte_at_a_time(text):
    splitter = wire.LineSplitter(10_000)
    (line,) = [line for b in wire.encode(text) + b"\n" for line in splitter.feed(bytes([b]))]
    assert json.loads(wire.decode(line)) == text


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "a"])).map("".join))
def test_only_lone_surrogates_are_replaced(text):
    expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert json.loads(wire.decode(json.dumps(text).encode())) == expected


@given(st.text(), st.integers(4, 50))
def test_a_brief_text_is_one_line_within_its_size(text, size):
    line = wire.one_line(text, size)
    assert len(line.encode()) <= size
    assert "\n" not in line


sizes = st.sampled_from([0, 1, 30, 3000])


@settings(max_examples=40)
@given(st.lists(st.tuples(sizes, sizes, sizes), min_size=1, max_size=16), st.integers(0, 90_000))
def test_any_panel_fits_its_page_and_says_what_was_left_out(shapes, spare_bytes):
    turns, answers = {}, []
    for number, (length, files, questions) in enumerate(shapes):
        record = CodexTurn(id=f"t{number}", status="completed")
        items = [Item("m", "answer", '한"a' * length)]
        turn = turns[record.id] = stored(Thread(id="d", cwd=Path()), record, items)
        answer = answer_of(turn, CitationReport(broken=["a:1"] * files))
        evidence = replace(answer.evidence, files_read=["파일"] * files)
        answers.append(replace(answer, evidence=evidence, questions=["why?"] * questions))
    page_bytes = 500 * len(shapes) + spare_bytes
    page = fit(Waited(results=answers), turns, Pager(page_bytes)).as_json()
    assert len(wire.encode(page)) <= page_bytes
    assert len(wire.encode(page).decode()) <= 64_000
    for result, (length, files, questions) in zip(page["results"], shapes, strict=True):
        omitted = result.get("omitted", {})
        assert ("nextCursor" in result) == (len(result["answer"]) < 3 * length)
        assert len(result.get("questions", [])) + omitted.get("questions", 0) == questions
        assert len(result["evidence"]["filesRead"]) + omitted.get("filesRead", 0) == files


@given(st.integers(1, 400))
@example(40)
def test_a_catalog_that_is_cut_to_fit_names_or_counts_each_model(count):
    efforts = [EffortResult(reasoning_effort=each, description="Why.") for each in ("low", "high")]
    names = [f"model-{number}" for number in range(count)]
    models = [
        ModelResult(
            id=name,
            model=name,
            display_name=name,
            description="What it is for.",
            is_default=name == names[-1],
            default_reasoning_effort="low",
            supported_reasoning_efforts=efforts,
        )
        for name in names
    ]
    cut = fit_models(Models(models=models, retrieved_at="", access_verified=False), Budget(4096))
    assert len(wire.encode(cut.as_json())) <= 4096
    assert any(model.is_default for model in cut.models)
    named = {model.model for model in cut.models} | set(cut.other_models)
    assert len(named) + cut.omitted.get("models", 0) == count
    assert named == set(names) or count > 100
