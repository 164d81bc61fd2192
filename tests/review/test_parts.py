"""Splitting a diff, and merging what several threads found."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.review.findings import likeness
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.parts import MAX_PARTS, PART_BYTES, split
from codex_discussion_mcp.review.report import parse_report
from reviews import finding, report


def piece(name, *hunks):
    """Each hunk adds that many lines of 100 bytes."""
    text, line = f"--- a/{name}\n+++ b/{name}\n", 1
    for count in hunks:
        text += f"@@ -0,0 +{line},{count} @@\n" + f"+{'x' * 98}\n" * count
        line += count + 10
    return FileDiff(name, text)


@settings(max_examples=25)
@given(
    st.lists(
        st.lists(st.sampled_from([1, 40, 500, 1500]), min_size=1, max_size=3),
        min_size=1,
        max_size=9,
    )
)
def test_every_changed_line_is_in_exactly_one_part(files):
    pieces = [piece(f"file{number}.py", *hunks) for number, hunks in enumerate(files)]
    parts = split(pieces)

    def lines(pieces):
        return sorted((each.name, line) for each in pieces for line in each.changed_lines)

    assert lines(each for part in parts for each in part) == lines(pieces)
    assert len(parts) <= MAX_PARTS
    if sum(each.size for each in pieces) < PART_BYTES * MAX_PARTS / 2:
        assert max(sum(each.size for each in part) for part in parts) <= PART_BYTES


def test_an_oversize_file_is_cut_between_hunks():
    assert [part[0].text.count("@@ -") for part in split([piece("a.py", 500, 500, 500)])] == [2, 1]


@pytest.mark.parametrize(
    "pair",
    [
        ("src/cart.py", "tests/test_cart.py"),
        ("web/cart/index.ts", "web/__tests__/cart.spec.ts"),
        ("main/java/Cart.java", "test/java/CartTest.java"),
        ("cart.c", "include/cart.h"),
    ],
)
def test_a_module_stays_with_its_tests(pair):
    others = [piece(f"{folder}/other{folder}.py", 700) for folder in "ajuz"]
    parts = split([*others, *(piece(name, 400) for name in pair)])
    assert any({each.name for each in part} >= set(pair) for part in parts)


def by_two_threads(one, other):
    ledger, reported = Ledger().adding(parse_report(report(one)).findings)
    return ledger.adding(parse_report(report(other)).findings, reported)[0].standing


def test_one_defect_in_two_wordings_is_merged_and_keeps_both():
    (merged,) = by_two_threads(
        finding(
            "Page count drops the last partial page",
            4,
            body="11 items give 1 page, not 2.",
            priority=2,
        ),
        finding(
            "The last partial page is lost", 5, body="With 11 items the count is 1 page, not 2."
        ),
    ).values()
    assert merged.priority == 1
    assert merged.also_reported_as[0].title == "The last partial page is lost"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (finding("start is not checked for None"), finding("end is not checked for None")),
        (finding("`user_id` may be None here"), finding("A None in `order_id` may crash here")),
        (finding("시작 값이 검사되지 않습니다"), finding("종료 값이 검사되지 않습니다")),
        (finding("没有检查开始值是否为空"), finding("没有检查结束值是否为空")),
        (finding("0으로 나누면 오류가 발생합니다"), finding("결과가 내림 처리됩니다")),
        (finding("Division by zero"), finding("The result is rounded down")),
        (finding("The file is not closed", 2), finding("The file is not closed", 40)),
        (finding("The file is not closed"), finding("The file is not closed", path="other.py")),
    ],
)
def test_two_defects_that_look_alike_stay_two(one, other):
    assert len(by_two_threads(one, other)) == 2


PARAPHRASES = [
    (
        ("마지막 페이지가 누락됩니다", "항목이 11개일 때 페이지 수가 2가 아니라 1로 계산됩니다."),
        (
            "페이지 수 계산에서 마지막 페이지 누락",
            "11개 항목이면 페이지 수가 1로 계산되어 2가 되지 않습니다.",
        ),
    ),
    (
        (
            "user_id가 None이면 예외 발생",
            "로그인하지 않은 요청에서 user_id가 None이라 조회가 실패한다.",
        ),
        (
            "None인 user_id로 인한 예외",
            "로그인하지 않은 요청은 user_id가 None이어서 조회에 실패합니다.",
        ),
    ),
    (
        ("页数计算丢失最后一页", "有11个条目时页数是1而不是2。"),
        ("最后一页在计算页数时被丢掉", "11个条目时得到的页数是1而不是2。"),
    ),
]


@pytest.mark.parametrize(("one", "other"), PARAPHRASES)
def test_paraphrases_are_merged_in_any_language(one, other):
    assert len(by_two_threads(finding(one[0], body=one[1]), finding(other[0], body=other[1]))) == 1


@pytest.mark.parametrize(("one", "other"), PARAPHRASES)
def test_a_dismissed_finding_stays_out_when_it_is_reworded_under_its_id(one, other):
    ledger, _ = Ledger().adding(parse_report(report(finding(one[0], body=one[1]))).findings)
    again = parse_report(report(finding(other[0], body=other[1], id="F1"))).findings
    assert ledger.dismissing(["F1"]).adding(again)[1] == []


@pytest.mark.parametrize("findings", [finding(), {"first": finding()}], ids=["bare", "keyed"])
def test_a_finding_counts_although_it_is_not_in_a_list(findings):
    (found,) = parse_report(json.dumps({"findings": findings})).findings
    assert found.title == "Off by one"


def test_titles_too_short_to_measure_are_alike_only_if_equal():
    assert likeness("NPE", "npe") == 1
    assert likeness("NPE", "OOM") == 0


def test_a_small_test_stays_whole_beside_a_module_that_is_cut():
    test = piece("tests/test_a.py", 1)
    parts = split([piece("a.py", 1000, 1000), test])
    assert [diff for part in parts for diff in part if diff.name == test.name] == [test]
