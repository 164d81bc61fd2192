"""The owner of a conclusion's turn."""

import asyncio
from dataclasses import replace

from codex_discussion_mcp.access.terms import TERMS, Terms
from codex_discussion_mcp.codex.requests import Prompt
from codex_discussion_mcp.codex.values import Mode, Thread
from codex_discussion_mcp.conclusion import prompts
from codex_discussion_mcp.conclusion.argument import argument_in
from codex_discussion_mcp.conclusion.verdict import SCHEMA, Conclusion
from codex_discussion_mcp.discussion.owner import Preparation, TurnOwner
from codex_discussion_mcp.discussion.request import Source
from codex_discussion_mcp.discussion.session import PreparedTurn
from codex_discussion_mcp.turn.state import End, Turn

CONCLUSION = "conclusion"  # The name of a turn's fact.


class ConclusionTurn(TurnOwner):
    def __init__(self, judged: Thread, turns: list[Turn]) -> None:
        self._judged = judged
        self._turns = turns

    @property
    def source(self) -> Source:
        """A new thread that reads no more than the judged one could."""
        mode = self._judged.mode
        stored = [turn.facts[TERMS] for turn in self._turns if TERMS in turn.facts]
        terms = Terms.model_validate_json(stored[-1]) if stored else None
        return Source(
            cwd=self._judged.cwd, mode=None if mode is Mode.COMMANDS else mode, terms=terms
        )

    async def prepare(self, draft: PreparedTurn, preparation: Preparation) -> PreparedTurn:
        argument, warning = await asyncio.to_thread(argument_in, self._turns)
        schema = SCHEMA if draft.setup.config.is_openais_own else None  # Some gateways refuse one.
        return replace(
            draft,
            prompt=Prompt(prompts.HEADLINE, (), schema, [prompts.JUDGE.format(argument=argument)]),
            title=f"Conclusion: {self._judged.name or self._judged.preview}",
            warnings=[*filter(None, [warning]), *draft.warnings],
            facts={mark_for(self._judged.id): ""},
        )

    def finish(self, turn: Turn) -> None:
        if turn.outcome != End("completed"):
            return
        answer = turn.transcript.answer
        if conclusion := Conclusion.in_answer(answer.text if answer else ""):
            turn.facts[CONCLUSION] = conclusion.model_dump_json()
            turn.transcript.restate_answer(conclusion.as_text())
        else:
            turn.warn(
                "The judge's answer is not in the form of a conclusion, so it counts as none."
            )


def mark_for(discussion_id: str) -> str:
    """The name of the fact by which a discussion's conclusions are found."""
    return f"concludes {discussion_id}"


def conclusion_of(turn: Turn) -> Conclusion | None:
    return (
        Conclusion.model_validate_json(turn.facts[CONCLUSION]) if CONCLUSION in turn.facts else None
    )


def is_a_conclusion(thread: Thread) -> bool:
    return thread.preview.startswith(prompts.HEADLINE)
