"""Builds the messages that ask a thread for a review, or for a check of one finding.

A message describes the form of the answer in words, and is sent with no JSON schema, like Codex's
own review. A schema is part of the prefix that OpenAI's prompt cache matches. A later reply has no
schema, so it would miss the cache and pay for the whole diff again.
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
    """The work that one thread is given in a round."""

    selection: Selection  # The model and its effort.
    part: Part  # The diffs to review.
    number: int  # The index of `part` among the round's parts.
    parts: int  # The number of parts in the round.
    standing: list[str]  # The ids of the earlier findings that the thread must look at again.
    is_own: bool  # True for the discussion's own thread, and false for a helper.
    # The previous round, if the thread still has its diff and needs only the changes since.
    knows: Round | None = None
    # The thread only proves `standing`, for a reviewer that lacked the proof tools.
    only_proves: bool = False
    # If there are any, the thread only judges whether the change was right to edit these tests.
    rewritten: Sequence[str] = ()


def review_prompt(
    review_input: ReviewInput, review: Round, assignment: Assignment, settings: ThreadSettings
) -> Prompt:
    """Return the message for one reviewer. Raise INVALID_ARGUMENT if it is too long.

    A thread that still has the previous round's message gets only what is new.
    """
    target = review.target
    previous = assignment.knows
    prove = review.asks_for_proofs(is_own_thread=assignment.is_own)
    has_task_already = previous and previous.target.task == target.task
    has_proof_rules_already = previous and previous.options.prove
    knows_of_tests_already = previous and previous.tests

    sections = [prompts.ONLY_SINCE] if previous else [review_input.rubric, _what_to_review(target)]
    if target.task and not has_task_already:
        sections += [prompts.THE_TASK, fenced("task", target.task)]
    sections += review_input.guidance
    if not previous:
        sections.append(_about_the_metadata(review_input))
        if assignment.parts > 1:
            number = assignment.number + 1
            sections.append(prompts.PART.format(number=number, parts=assignment.parts))
        sections.append(fenced("material", review_input.as_material(assignment.part)))
    sections += _about_earlier_rounds(review_input, review, assignment)
    if prove and not has_proof_rules_already:
        sections.append(prompts.PROVE)
    if review.tests and not knows_of_tests_already:
        sections.append(prompts.TESTS_ARE_RUN)
    language_sources = []
    if target.instructions:
        language_sources.append(prompts.LANGUAGE_OF_CALLER)
    if target.task:
        language_sources.append(prompts.LANGUAGE_OF_TASK)
    sections.append(_about_the_language(review_input, settings, language_sources))
    sections.append(_answer_form(review, prove=prove))

    text = "\n\n".join(section for section in sections if section)
    metadata = _metadata(review_input, review, is_short=bool(previous))
    attached = f"<review>\n{text}\n{metadata.as_message_ending()}"
    headline = target.title
    if target.instructions and target.instructions not in headline:
        headline += f"\n\n{target.instructions}"
    if len(headline) + len(attached) > MAX_MESSAGE_CHARACTERS:
        raise invalid(
            "The change, the task, the instructions and the open findings are over "
            f"{MAX_MESSAGE_CHARACTERS:,} characters together. Shorten the task or the "
            "instructions, review fewer files with `paths`, or begin a new review."
        )
    return Prompt(headline, attached=[attached])


def fenced(label: str, text: str) -> str:
    """Wrap untrusted text in tags with a random suffix, so that it cannot forge the closing tag."""
    tag = f"{label}-{secrets.token_hex(4)}"
    if text and not text.endswith("\n"):
        text += "\n"
    return f"<{tag}>\n{text}</{tag}>"


def _what_to_review(target: Target) -> str:
    """Return the paragraph that says what to review, or "" for a plan with no instructions."""
    if target.is_open:
        return prompts.OPEN_TARGET
    if target.is_own_work:
        return prompts.OWN_WORK
    sentences = []
    if not target.is_plan:
        sentences.append(prompts.DIFF_TARGET)
    if target.instructions:
        sentences.append(prompts.LOOK_FOR)
    return " ".join(sentences)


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
    """Return the sections about the earlier findings, and about the changes since the last round.

    A helper with a special job gets the description of that job in their place.
    """
    if assignment.rewritten:
        return [prompts.REWRITTEN_TESTS, fenced("tests", "\n".join(assignment.rewritten))]
    if assignment.only_proves:
        return [prompts.PROVE_THESE.format(ids=", ".join(assignment.standing))]
    sections = []
    if review.ledger.standing or review.ledger.dismissed:
        sections.append(prompts.FURTHER_ROUND)
    if assignment.parts > 1 and review.ledger.standing:
        ids = ", ".join(assignment.standing) or "none"
        sections.append(prompts.OWN_FINDINGS.format(ids=ids))
    # A helper has not seen the last round, so the changes help it only to recheck findings.
    needs_changes = assignment.is_own or assignment.standing
    # In a review of an agent's own work, the whole diff is new, and other changes are off topic.
    if needs_changes and not review.target.is_own_work:
        changes = review_input.as_material(_changes_to_send(assignment, review_input))
        if changes:
            sections += [prompts.SINCE_LAST_ROUND, fenced("since", changes)]
        elif review_input.since == []:
            sections.append(prompts.UNCHANGED)
    return sections


def _about_the_language(
    review_input: ReviewInput, settings: ThreadSettings, sources: list[str]
) -> str:
    """Return the paragraph that says in which language to answer, or "" if nothing decides that.

    The `language` setting comes first, then the project's rules, and then `sources`, which are
    phrases such as "of the task".
    """
    if review_input.language:
        return prompts.IN_LANGUAGE.format(language=review_input.language)
    phrases = list(sources)
    if settings.rules.text:
        phrases.insert(0, prompts.LANGUAGE_OF_RULES)
    if not phrases:
        return ""
    choices = ", or else in that ".join(phrases)
    otherwise = prompts.NOT_OUR_ENGLISH if sources else prompts.OR_ENGLISH
    return f"{prompts.IN_OWN_LANGUAGE.format(choices=choices)} {otherwise}"


def _answer_form(review: Round, *, prove: bool) -> str:
    """Return the description of the answer's JSON, with only the fields that this round uses."""
    proof_field = prompts.PROOF_FIELD if prove else ""
    earlier_fields = prompts.EARLIER_FIELDS if review.ledger.standing else ""
    return prompts.ANSWER_FORM.replace("PROOF", proof_field).replace("EARLIER", earlier_fields)


def _metadata(review_input: ReviewInput, review: Round, *, is_short: bool) -> ReviewMetadata:
    """Return the JSON for the message's end. `is_short` omits what the last round has sent."""
    changed_names = None
    if review_input.since is not None and not review.target.is_own_work:
        changed_names = [diff.name for diff in review_input.since[:MAX_LISTED_FILES]]
    change = _shortened(review_input.change) if review_input.change else None
    commit_messages = list(review_input.commit_messages)
    characters = MAX_LEDGER_CHARACTERS
    if is_short:
        if change:
            change = replace(change, files={})
        commit_messages = commit_messages[:3]
        characters = min(characters, SHORT_BODY_CHARACTERS * len(review.ledger.standing))
    return ReviewMetadata(
        target=replace(review.target, task=None),  # The task has a section of its own.
        change=change,
        commit_messages=commit_messages,
        changed_since_last_round=changed_names,
        ledger=sent_ledger(review.ledger, characters),
        prove=bool(review.options.prove),
    )


def can_send_only_changes(
    assignment: Assignment, review_input: ReviewInput, review: Round, last: Round
) -> bool:
    """Whether the discussion's own thread needs only the changes since the `last` round.

    The own thread always reviews the first part. The answer is yes if the part that it got then,
    together with those changes, shows everything in the part that it has now.
    """
    if replace(last.target, task=None) != replace(review.target, task=None):
        return False
    if not review_input.old_side or review_input.old_side != last.old_side:
        return False
    if review_input.since is None:
        return False

    own_now = {diff.name for diff in assignment.part}
    own_before = set(last.parts[0])
    if not own_now.isdisjoint(_files_of_helpers(review)):
        return False  # One of the thread's files is split between parts.

    withheld_before = {unseen.path for unseen in last.unseen} | _files_of_helpers(last)
    if not own_now.isdisjoint(withheld_before):
        return False  # Last time, the thread got one of its files only in part, or not at all.

    changes = _changes_to_send(assignment, review_input)
    shown = {diff.name for diff in changes if diff.text and not diff.is_binary}
    changed = {diff.name for diff in review_input.since}
    own_changed = changed & (own_now | own_before)
    if not own_changed.issubset(shown):
        return False  # A change to one of the thread's files is binary, or too large to send.

    return own_now.issubset(own_before | shown)


def _files_of_helpers(review: Round) -> set[str]:
    """Return the names of the files in all parts but the first."""
    names: set[str] = set()
    for part in review.parts[1:]:
        names.update(part)
    return names


def _changes_to_send(assignment: Assignment, review_input: ReviewInput) -> list[FileDiff]:
    """Return the changes since the last round in this thread's files, as many as fit.

    Changes to files that are in no part go with the first part. The metadata names all changed
    files, including those that do not fit here.
    """
    in_own_part = {diff.name for diff in assignment.part}
    in_any_part = {diff.name for diff in review_input.diffs}
    room = PART_BYTES
    if review_input.room:
        room = min(room, review_input.room // 2)
    changes = []
    for diff in review_input.since or []:
        is_leftover = assignment.number == 0 and diff.name not in in_any_part
        if (diff.name in in_own_part or is_leftover) and diff.size <= room:
            changes.append(diff)
            room -= diff.size
    return changes


def _shortened(change: ChangeOutline) -> ChangeOutline:
    """Return the outline with its two lists of files cut to a bounded length."""
    files = list(change.files.items())[:MAX_LISTED_FILES]
    not_sent = list(change.not_sent.items())[:100]
    return replace(change, files=dict(files), not_sent=dict(not_sent))


MAX_CHECKS = 10  # The limit on the checks of findings in one round. Each check takes a thread.
_CHECK_STATUSES = ["confirmed", "refuted", "unsure"]


def check_prompt(
    review_input: ReviewInput,
    target: Target,
    parts: list[Part],
    finding: Finding,
    settings: ThreadSettings,
) -> Prompt:
    """Return the message that asks a fresh thread to check one finding.

    The message has the diff of the finding's file, or the first part if that file is unchanged.
    """
    file_diffs = _diffs_of_file(parts, finding)
    sections = []
    if target.task:
        sections += [prompts.TASK_IN_A_CHECK, fenced("task", target.task)]
    sections += review_input.guidance
    question = prompts.WOULD_HAPPEN
    if review_input.change:
        question = prompts.IS_REACHABLE
        if not target.is_open:
            question = f"{prompts.IS_NEW} {question}"
        names = one_line(", ".join(review_input.change.files) or "none", 4000)
        sections.append(prompts.CHANGED_NAMES.format(names=names))
        sections.append(prompts.ONLY_OWN_FILE if file_diffs else prompts.NOT_IN_DIFF)
    material = file_diffs[:1] or parts[0]
    sections.append(fenced("material", review_input.as_material(material)))
    claim = {"title": finding.title, "body": finding.body[:20_000], "place": finding.place}
    if finding.cell:
        claim["place"] = f"{finding.path}, cell {finding.cell}"
    sections.append(prompts.CHECK.format(question=question, claim=encode(claim).decode()))
    sections.append(_about_the_language(review_input, settings, [prompts.LANGUAGE_OF_CLAIM]))
    sections.append(prompts.CHECK_FORM)
    text = "<check>\n" + "\n\n".join(sections) + "\n</check>"
    return Prompt(prompts.CHECK_HEADLINE, attached=[text])


def _diffs_of_file(parts: list[Part], finding: Finding) -> list[FileDiff]:
    """Return the pieces of the diff of the finding's file. One that changes its line comes first.

    There are several pieces if the file was too large for one part.
    """
    pieces = []
    for part in parts:
        pieces += [diff for diff in part if diff.name == finding.path]
    return sorted(pieces, key=lambda piece: finding.start_line not in piece.changed_lines)


def parse_check(reply: ThreadAnswer) -> Check:
    """Read the answer of a thread that checked a finding. A check that failed is `unsure`."""
    answer = find_object(reply.text, "check") or {}
    status = str(answer.get("check")).strip().lower()
    if status not in _CHECK_STATUSES:
        cause = reply.failure or "Codex's answer could not be read."
        return Check(status="unsure", reason=f"The check failed. {cause}")
    reason = one_line(str(answer.get("reason") or ""), 1500)
    return parse(Check, {"status": status, "reason": reason})
