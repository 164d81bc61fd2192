"""What a turn makes of Codex's events."""

from pathlib import Path

import pytest

from codex_discussion_mcp.codex.events import parse_notice
from codex_discussion_mcp.codex.refusals import failed_turn
from codex_discussion_mcp.codex.values import Thread, TurnError
from codex_discussion_mcp.discussion.turn.state import Turn

QUESTION = {"type": "userMessage", "content": [{"text": "why?"}]}
ANSWER = {"type": "agentMessage", "text": "So.", "phase": "final_answer"}


def completed(*items):
    turn = Turn(Thread(id="d", cwd=Path()), "t", None)
    for number, item in enumerate([QUESTION, *items]):
        event = item if isinstance(item, tuple) else ("item/completed", {"item": item})
        event[1].get("item", {})["id"] = str(number)
        turn.apply(parse_notice(*event).event)
    turn.apply(parse_notice("turn/completed", {"turn": {"id": "t", "status": "completed"}}).event)
    turn.settle(turn.codex_end)
    return turn


@pytest.mark.parametrize(
    ("items", "warning"),
    [
        ([], "no answer"),
        ([ANSWER | {"phase": "partial_answer"}], "before the last part"),
        ([("item/started", {"item": ANSWER})], "before the last part"),
        ([ANSWER, QUESTION], "the last steer"),
        ([{"type": "contextCompaction"}, ANSWER], "summarised"),
        ([ANSWER | {"moderation": {"moderated": True}}], "moderated"),
        (
            [{"type": "commandExecution", "command": "ls", "status": "declined"}, ANSWER],
            "approvals: ls",
        ),
        ([("error", {"willRetry": False, "error": {"message": "oops"}}), ANSWER], "oops"),
        ([("model/rerouted", {"fromModel": "a", "toModel": "b"}), ANSWER], "used b"),
    ],
)
def test_each_loss_is_one_warning(items, warning):
    (said,) = completed(*items).warnings
    assert warning in said


def test_a_message_on_the_way_is_a_question_only_if_it_asks():
    aside = ANSWER | {"delivery": "async"}
    turn = completed(aside, aside | {"questions": [{"title": "Which?"}]}, ANSWER)
    assert [m.kind for m in turn.transcript.messages] == ["user", "remark", "question", "answer"]
    assert turn.warnings == []


@pytest.mark.parametrize(
    ("info", "cure"),
    [
        ({"httpConnectionFailed": {"httpStatusCode": 401}}, " login`"),
        ({"httpConnectionFailed": {"httpStatusCode": 503}}, "in a few minutes"),
        ("usageLimitExceeded", "to reset"),
        ("contextWindowExceeded", "new discussion"),
    ],
)
def test_a_providers_error_has_its_cure(info, cure):
    error = failed_turn(TurnError(message='{"detail": "No."}', codex_error_info=info))
    assert error.message.startswith("No. ")
    assert cure in error.message
