"""The messages that ask a thread for a review, or for a check of one finding.

A message describes the form of its answer, and has no JSON schema, as in Codex's own review. A
schema is part of the cached prefix, so a reply without it would pay for the whole diff again.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from codex_discussion_mcp.codex.values import Prompt
from codex_discussion_mcp.discussion.helpers import ThreadAnswer
from codex_discussion_mcp.discussion.thread_settings import ThreadSettings
from codex_discussion_mcp.discussion.turn.selection import Selection
from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.review import prompts
from codex_discussion_mcp.review.findings import Check, Finding
from codex_discussion_mcp.review.input import ReviewInput
from codex_discussion_mcp.review.metadata import ChangeOutline, ReviewMetadata, sent_ledger
from codex_discussion_mcp.review.parts import PART_BYTES, Part
from codex_discussion_mcp.review.round import Round
from codex_discussion_mcp.review.target import Target
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.values import find_object, parse
from codex_discussion_mcp.util.wire import MAX_MESSAGE_CHARACTERS, encode, one_line

MAX_LISTED_FILES = 3000
MAX_LEDGER_CHARACTERS = 150_000
SHORT_BODY_CHARACTERS = 200


@dataclass(frozen=True)
class Assignment:
    """One thread's share of a round."""

    selection: Selection
    part: Part
    number: int  # Of the part, from 0.
    parts: int
    standing: list[str]  # The ids of the earlier findings that it is to check.
    is_own: bool  # The discussion's own thread, and no helper.
    knows: Round | None = None  # The last round, if the thread still has all of its part from it.
    only_proves: bool = False  # It proves what a thread without the tools has found.
    rewritten: Sequence[str] = ()  # It only judges whether these tests were rightly changed.


def review_prompt(
    review_input: ReviewInput, review: Round, assignment: Assignment, settings: ThreadSettings
) -> Prompt:
    """One reviewer's message. A thread that knows the last round gets only what is new."""
    target, known = review.target, assignment.knows
    prove = review.asks_for_proofs(is_own_thread=assignment.is_own)
    sections = [prompts.ONLY_SINCE] if known else [review_input.rubric, _aim(target)]
    if target.task and not (known and known.target.task == target.task):
        sections += [prompts.THE_TASK, fenced("task", target.task)]
    sections += review_input.guidance
    if not known:
        sections.append(_about_the_metadata(review_input))
        if assignment.parts > 1:
            number = assignment.number + 1
            sections.append(prompts.PART.format(number=number, parts=assignment.parts))
        sections.append(fenced("material", review_input.as_material(assignment.part)))
    sections += _about_earlier_rounds(review_input, review, assignment)
    if prove and not (known and known.options.prove):
        sections.append(prompts.PROVE)
    if review.tests and not (known and known.tests):
        sections.append(prompts.TESTS_ARE_RUN)
    callers = prompts.LANGUAGE_OF_CALLER if target.instructions else None
    tasks = prompts.LANGUAGE_OF_TASK if target.task else None
    form = prompts.ANSWER_FORM.replace("PROOF", prompts.PROOF_FIELD if prove else "")
    form = form.replace("EARLIER", prompts.EARLIER_FIELDS if review.ledger.standing else "")
    sections += [_language(review_input, settings, callers, tasks), form]

    text = "\n\n".join(filter(None, sections))
    metadata = _metadata(review_input, review, is_short=bool(known))
    attached = f"<review>\n{text}\n{metadata.as_ending()}"
    headline = target.title
    if target.instructions and target.instructions not in headline:
        headline += f"\n\n{target.instructions}"
    if len(headline) + len(attached) > MAX_MESSAGE_CHARACTERS:
        raise invalid(
            "The change, the task, the instructions and the standing findings are over "
            f"{MAX_MESSAGE_CHARACTERS:,} characters together. Give less, or begin a new review."
        )
    return Prompt(headline, attached=[attached])


def fenced(label: str, text: str) -> str:
    """Text between tags that it cannot know, and so cannot close."""
    tag = f"{label}-{secrets.token_hex(4)}"
    ending = "" if text.endswith("\n") or not text else "\n"
    return f"<{tag}>\n{text}{ending}</{tag}>"


def _aim(target: Target) -> str:
    if target.is_open:
        return prompts.OPEN_TARGET
    if target.is_own_work:
        return prompts.OWN_WORK
    sentences = [] if target.is_plan else [prompts.DIFF_TARGET]
    return " ".join([*sentences, prompts.LOOK_FOR] if target.instructions else sentences)


def _about_the_metadata(review_input: ReviewInput) -> str:
    if not review_input.change:
        return ""
    sentences = [prompts.THE_BRIEF]
    if review_input.change.not_sent:
        sentences.append(prompts.NOT_SENT)
    if review_input.commit_messages:
        sentences.append(prompts.COMMIT_MESSAGES)
    return " ".join(sentences)


def _about_earlier_rounds(
    review_input: ReviewInput, review: Round, assignment: Assignment
) -> list[str]:
    if assignment.rewritten:
        return [prompts.REWRITTEN_TESTS, fenced("tests", "\n".join(assignment.rewritten))]
    if assignment.only_proves:
        return [prompts.PROVE_THESE.format(ids=", ".join(assignment.standing))]
    sections = []
    if review.ledger.standing or review.ledger.dismissed:
        sections.append(prompts.FURTHER_ROUND)
    if assignment.parts > 1 and review.ledger.standing:
        sections.append(prompts.OWN_FINDINGS.format(ids=", ".join(assignment.standing) or "none"))
    # A helper has not seen the last round, and needs this only to look at its findings again.
    # The agent's own work is all new, and what else has changed since is not to be reviewed.
    if (assignment.is_own or assignment.standing) and not review.target.is_own_work:
        changes = review_input.as_material(_since_for(assignment, review_input))
        if changes:
            sections += [prompts.SINCE_LAST_ROUND, fenced("since", changes)]
        elif review_input.since == []:
            sections.append(prompts.UNCHANGED)
    return sections


def _language(review_input: ReviewInput, settings: ThreadSettings, *sources: str | None) -> str:
    """Says how to choose the language: by the setting, the rules, and then these `sources`."""
    if review_input.language:
        return prompts.IN_LANGUAGE.format(language=review_input.language)
    rules = prompts.LANGUAGE_OF_RULES if settings.rules.text else None
    choices = ", or else in that ".join(filter(None, [rules, *sources]))
    if not choices:
        return ""
    otherwise = prompts.NOT_OUR_ENGLISH if any(sources) else prompts.OR_ENGLISH
    return f"{prompts.IN_OWN_LANGUAGE.format(choices=choices)} {otherwise}"


def _metadata(review_input: ReviewInput, review: Round, *, is_short: bool) -> ReviewMetadata:
    change, changed = review_input.change, None
    if review_input.since is not None and not review.target.is_own_work:
        changed = [diff.name for diff in review_input.since[:MAX_LISTED_FILES]]
    characters = MAX_LEDGER_CHARACTERS
    if is_short:  # The thread has the rest from the last round.
        change = change and replace(change, files={})
        characters = min(characters, SHORT_BODY_CHARACTERS * len(review.ledger.standing))
    return ReviewMetadata(
        target=replace(review.target, task=None),
        change=change and _shortened(change),
        commit_messages=review_input.commit_messages[: 3 if is_short else None],
        changed_since_last_round=changed,
        ledger=sent_ledger(review.ledger, characters),
        prove=bool(review.options.prove),
    )


def only_what_is_new(
    assignment: Assignment, review_input: ReviewInput, review: Round, last: Round
) -> bool:
    """Whether the last round's part, and the changes since, are all of this thread's part now."""
    is_same_job = replace(last.target, task=None) == replace(review.target, task=None)
    if not (is_same_job and review_input.old_side and review_input.old_side == last.old_side):
        return False
    if review_input.since is None:
        return False
    own = {diff.name for diff in assignment.part}
    not_its_own = {each.path for each in last.unseen}.union(*last.parts[1:])
    is_cut_now = not own.isdisjoint(set().union(*review.parts[1:]))
    changes = _since_for(assignment, review_input)
    shown = {diff.name for diff in changes if diff.text and not diff.is_binary}
    lacking = ({diff.name for diff in review_input.since} & (own | set(last.parts[0]))) - shown
    return not (is_cut_now or lacking or own & not_its_own or own - shown - set(last.parts[0]))


def _since_for(assignment: Assignment, review_input: ReviewInput) -> list[FileDiff]:
    """What changed in the thread's own files, as far as it fits. The metadata lists the rest."""
    own, sent = {diff.name for diff in assignment.part}, {diff.name for diff in review_input.diffs}
    kept, room = [], min(PART_BYTES, (review_input.room or 2 * PART_BYTES) // 2)
    for diff in review_input.since or []:
        is_ours = diff.name in own or (assignment.number == 0 and diff.name not in sent)
        if is_ours and diff.size <= room:
            kept.append(diff)
            room -= diff.size
    return kept


def _shortened(change: ChangeOutline) -> ChangeOutline:
    files, not_sent = list(change.files.items()), list(change.not_sent.items())
    return replace(change, files=dict(files[:MAX_LISTED_FILES]), not_sent=dict(not_sent[:100]))


MAX_CHECKS = 10
_STATUSES = ["confirmed", "refuted", "unsure"]


def check_prompt(
    review_input: ReviewInput,
    target: Target,
    parts: list[Part],
    finding: Finding,
    settings: ThreadSettings,
) -> Prompt:
    """The message for a thread that checks one finding. It gets that file's diff, if any."""
    cuts = [diff for part in parts for diff in part if diff.name == finding.path]
    cuts.sort(key=lambda cut: finding.start_line not in cut.changed_lines)
    sections = [prompts.TASK_IN_A_CHECK, fenced("task", target.task)] if target.task else []
    sections += review_input.guidance
    question = prompts.WOULD_HAPPEN
    if review_input.change:
        question = prompts.IS_REACHABLE
        if not target.is_open:
            question = f"{prompts.IS_NEW} {question}"
        names = one_line(", ".join(review_input.change.files) or "none", 4000)
        sections.append(prompts.CHANGED_NAMES.format(names=names))
        sections.append(prompts.ONLY_OWN_FILE if cuts else prompts.NOT_IN_DIFF)
    sections.append(fenced("material", review_input.as_material(cuts[:1] or parts[0])))
    claim = {"title": finding.title, "body": finding.body[:20_000], "place": finding.place}
    if finding.cell:
        claim["place"] = f"{finding.path}, cell {finding.cell}"
    sections.append(prompts.CHECK.format(question=question, claim=encode(claim).decode()))
    sections += [_language(review_input, settings, prompts.LANGUAGE_OF_CLAIM), prompts.CHECK_FORM]
    text = "<check>\n" + "\n\n".join(sections) + "\n</check>"
    return Prompt(prompts.CHECK_HEADLINE, attached=[text])


def check_in(reply: ThreadAnswer) -> Check:
    """Reads a checking thread's answer. A check that failed is `unsure`."""
    found = find_object(reply.text, "check") or {}
    status = str(found.get("check")).strip().lower()
    if status not in _STATUSES:
        cause = reply.failure or "Its answer could not be read."
        return Check(status="unsure", reason=f"The check failed. {cause}")
    return parse(
        Check, {"status": status, "reason": one_line(str(found.get("reason") or ""), 1500)}
    )
