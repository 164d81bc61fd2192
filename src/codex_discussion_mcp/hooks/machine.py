"""The state machine that takes every decision of the hooks. It does no I/O.

The machine receives the messages of `messages.py`, updates the `AgentSession`, and returns actions
for `runner.py` to carry out. A session is in one of four phases:

    new --prompt, call--> working --stop--> idle --session's end--> ended
                           ^    |            |
                           |    +-- a stop that waits for background work stays here
                           +--prompt, call, or the agent is sent back--+

Each change by the agent moves only forwards, and ends up either reviewed or reported as skipped:

    touched --files are read--> unreviewed --a review finishes--> reviewed
                                     +--two reviews fail, or the checkout is deleted--> skipped

A failure or a kill between two steps leaves the change where it was, so nothing has to be undone.
"""

import re
from dataclasses import dataclass, replace

from codex_discussion_mcp.hooks import wording
from codex_discussion_mcp.hooks.calls import EVERYTHING, CallNote
from codex_discussion_mcp.hooks.dismissals import dismissals_in, without_dismissals
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.folders import digest
from codex_discussion_mcp.hooks.messages import (
    Action,
    AwaitReviewer,
    CheckoutRead,
    FilesRead,
    HookFailed,
    Input,
    MarkReviewed,
    PlanPresented,
    Prompted,
    ReadFiles,
    ReviewEnded,
    ReviewerFree,
    ReviewWasKilled,
    SendBack,
    SessionEnded,
    StartReview,
    Stopped,
    StoreDismissals,
)
from codex_discussion_mcp.hooks.outcome import Decision, ReviewOutcome
from codex_discussion_mcp.hooks.state import PLAN, AgentSession, Call, OpenFinding, Subject
from codex_discussion_mcp.hooks.task import MAX_CHARACTERS
from codex_discussion_mcp.hooks.wording import MAX_SENT_BACK, Rank
from codex_discussion_mcp.util.wire import one_line

MAX_FAILURES = 2  # After this many failed reviews in a row, the work is given up.
# How many finding ids are reserved when a review begins. A killed review never reports which ids it
# used, and no later finding may get one of them.
RESERVED_IDS = 100
# Claude Code sends its model a prompt that starts with this tag when a background task ends.
_NOTIFICATION = "<task-notification>"
# Matches the types of background tasks that are other agents, such as "subagent". Those end by
# themselves, whereas a "shell" task may be a server that runs for ever.
_AGENTS_TASK = re.compile("agent|workflow|teammate")


@dataclass(frozen=True)
class Situation:
    """The facts that stay the same while the machine handles one event of the host."""

    options: HookOptions
    now: float  # The Unix time of the event.
    is_prompt: bool = False  # The event is a prompt.
    is_paused: bool = False  # The user has paused reviews in this repository.
    is_in_git: bool = True  # The agent's working directory is in a git repository.


class Machine:
    """Handles one event of the host, and the answers to the actions that follow from it.

    A machine lives for one event only. Whatever must last longer is in the `AgentSession`.
    """

    def __init__(self, situation: Situation) -> None:
        self._options = situation.options
        self._situation = situation
        self._is_prompt = situation.is_prompt
        self._is_stop = False  # The event is a stop, so reviews follow once the files are read.
        self._has_begun_reviews = False
        # The event ends a running turn: it is a stop, an interrupting prompt or the session's end.
        self._ends_a_turn = False
        self._waits_for_background = False  # The stop's review is put off for a background task.
        self._roots_to_review: list[str] = []

    def receive(self, session: AgentSession, message: Input) -> list[Action]:
        """Update `session` for one message, and return the actions to carry out next."""
        match message:
            case CallNote():
                self._on_call(session, message)
            case Prompted():
                return self._on_prompt(session, message)
            case Stopped():
                return self._on_stop(session, message)
            case PlanPresented():
                return self._on_plan(session, message)
            case SessionEnded():
                return self._on_session_end(session)
            case FilesRead():
                return self._on_files_read(session, message)
            case CheckoutRead():
                self._on_checkout_read(session, message)
            case ReviewerFree():
                self._has_begun_reviews = True
                return self._next_review(session)
            case ReviewEnded(review, outcome):
                return self._on_review_end(session, review, outcome)
            case ReviewWasKilled():
                for subject in session.checkouts.values():
                    subject.is_in_review = False
                    subject.can_go_on = False
                _tell_user(session, Rank.NO_REVIEW, wording.KILLED)
            case HookFailed(cause):
                # The agent starts its turn even if the prompt's hook fails. If a stop fails before
                # its reviews, the turn stays open, so that a later event picks up its work.
                is_unfinished_stop = self._is_stop and not self._has_begun_reviews
                if self._is_prompt or is_unfinished_stop:
                    session.phase = "working"
                _tell_user(session, Rank.NO_REVIEW, wording.NOT_REVIEWED.format(cause=cause))
        return []

    def pop_user_message(self, session: AgentSession) -> str:
        """Remove the texts that are due for the user from the session, and return them as one line.

        At a prompt, texts of the rank NOTE are held back, to follow the outcome of the next stop.
        """
        due = []
        held_back = []
        for rank, text in session.untold:
            if self._is_prompt and rank == Rank.NOTE:
                held_back.append((rank, text))
            else:
                due.append((rank, text))
        session.untold = held_back
        return wording.joined(due)

    def continued(self, session: AgentSession, other: AgentSession) -> AgentSession | None:
        """Return the state with which the new `session` takes over the work of `other`, or None.

        Claude Code goes on under a new session id, with no link to the old one, after `/clear` and
        when the user accepts a plan with "clear context". In the second case there is no prompt.
        """
        is_prompt = self._is_prompt
        has_left_something = other.phase == "ended" and bool(other.has_work or other.untold)
        is_accepted_plan = other.has_presented_a_plan and not is_prompt
        # Without --watch-tools, no event reports tool calls or a session's end. So a session that
        # is in mid-turn may have unreviewed work, and may have been cleared.
        is_unwatched_turn = other.phase == "working" and not self._options.watch_tools
        if has_left_something or is_accepted_plan:
            return _successor_of(other, keeps_findings=not is_prompt)
        if is_unwatched_turn and not is_prompt:
            return _successor_of(other, keeps_findings=True)
        if other.has_work or is_unwatched_turn:
            _tell_user(session, Rank.NOTE, wording.OTHER_SESSION)
        return None

    # The host's events

    def _on_call(self, session: AgentSession, note: CallNote) -> None:
        activity = session.activity
        if not activity.since:
            activity.since = note.time
        if note.kind != "looked" and session.phase != "ended":
            session.phase = "working"
        if note.kind == "edited":
            activity.edited = _union(activity.edited, note.changed)
            activity.touched = _union(activity.touched, note.changed)
            return
        # The changes since the last note are the agent's only if a call was running. A call that
        # returns was running, even if its start is not in the journal.
        has_returned = note.kind in ("ended", "backgrounded")
        if activity.open_calls or has_returned:
            activity.touched = _union(activity.touched, note.changed)
            activity.has_run_a_command = True
        for call in activity.open_calls:
            call.changed = _union(call.changed, note.changed)
        # In Gemini CLI, parallel calls with the same arguments have the same id.
        calls_with_id = [call for call in activity.open_calls if call.id == note.call]
        if calls_with_id and has_returned:
            activity.open_calls.remove(calls_with_id[-1])
        if note.kind in ("began", "backgrounded"):
            may_outlive = note.is_subagents or note.kind == "backgrounded"
            activity.open_calls.append(Call(note.call, may_outlive))

    def _on_prompt(self, session: AgentSession, prompt: Prompted) -> list[Action]:
        # When we send the agent back, Gemini CLI delivers our text as a further prompt.
        is_from_hook = bool(session.sent_text and session.sent_text in prompt.text)
        is_notification = prompt.text.lstrip().startswith(_NOTIFICATION)
        is_from_user = not (is_from_hook or is_notification)
        # A prompt that is typed during a turn has that turn's id.
        is_typed_ahead = bool(prompt.id) and prompt.id == session.prompt_id
        is_repeated = is_typed_ahead and digest(prompt.text) == session.prompt_digest
        if is_from_user and not is_repeated:
            session.prompt_id = prompt.id
            session.prompt_digest = digest(prompt.text)
            for subject in session.subjects.values():
                subject.sent_back = 0
                if subject.failures:  # A new prompt allows a retry of a failed review.
                    subject.tried = None
            if self._options.send_task:
                session.task.add_prompt(prompt.text, is_typed_ahead=is_typed_ahead)
        if session.phase == "working":
            if is_typed_ahead or not is_from_user:
                return []
            # The user has interrupted the last turn. The host sends no stop in that case.
            self._close_calls(session, with_background=False)
        session.phase = "working"
        return [_read_files_action(session)]

    def _on_stop(self, session: AgentSession, stop: Stopped) -> list[Action]:
        self._is_stop = True
        if session.phase == "new" and self._situation.is_in_git and not self._options.watch_tools:
            _tell_user(session, Rank.NO_REVIEW, wording.NO_PROMPT)
        actions: list[Action] = []
        for subject in session.checkouts.values():
            actions += _apply_dismissals(session, subject, stop.said)
        if self._options.send_task:
            if stop.approved_plan:
                session.task.plan = stop.approved_plan
            session.task.last_said = stop.said[-MAX_CHARACTERS:]
        self._waits_for_background = _postpone_for_background(session, stop)
        if session.phase != "new":
            self._close_calls(session, with_background=not self._waits_for_background)
        if not self._waits_for_background:
            session.phase = "idle"
            session.has_presented_a_plan = False
        return [*actions, _read_files_action(session)]

    def _on_session_end(self, session: AgentSession) -> list[Action]:
        if session.phase == "working":
            self._close_calls(session, with_background=True)
        session.phase = "ended"
        # The touched files are read at once. If that waited for the next session, what other people
        # change in them until then would count as the agent's work.
        return [_read_files_action(session)] if session.activity.touched else []

    def _close_calls(self, session: AgentSession, *, with_background: bool) -> None:
        """Close the calls whose end the host has not reported, and mark their changes as in doubt.

        Background commands and subagents' calls stay open unless `with_background` is true.
        """
        activity = session.activity
        if session.phase == "working":
            self._ends_a_turn = True
        if not self._options.watch_tools:  # With no tool events, the whole turn counts as one call.
            activity.touched = [EVERYTHING]
            activity.has_run_a_command = True
        for call in list(activity.open_calls):
            if with_background or not call.may_outlive_a_prompt:
                activity.open_calls.remove(call)
                unexplained = [path for path in call.changed if path not in activity.edited]
                activity.in_doubt = _union(activity.in_doubt, unexplained)

    def _on_plan(self, session: AgentSession, plan: PlanPresented) -> list[Action]:
        subject = session.subjects.setdefault(PLAN, Subject())
        # A plan that differs only in whitespace or in its dismissals needs no new review.
        subject.version = digest(without_dismissals(plan.text).split())
        session.has_presented_a_plan = True
        session.task.plan = None
        actions = _apply_dismissals(session, subject, plan.text)
        if self._situation.is_paused:
            _tell_user(session, Rank.NO_REVIEW, wording.PLAN_PAUSED)
        elif subject.version == subject.tried and subject.can_go_on:
            _tell_unfixed_findings(session, subject)
        elif subject.sent_back >= MAX_SENT_BACK:
            _tell_user(session, Rank.NO_REVIEW, wording.sent_back_twice("the plan", subject))
        else:
            argument = {"planFile": plan.file} if plan.file else {"plan": plan.text}
            actions.append(replace(self._begin_review(session, PLAN), plan=argument))
        # The privacy settings may hide a plan's file from Codex, so a plan that was read from a
        # file never becomes part of the task.
        if self._options.send_task and not plan.file:
            session.task.plan = plan.text[:MAX_CHARACTERS]
        return actions

    # Files

    def _on_files_read(self, session: AgentSession, read: FilesRead) -> list[Action]:
        for root in read.gone:
            subject = session.subjects.pop(root, Subject())
            is_touched = any(path.startswith(f"{root}/") for path in session.activity.touched)
            if subject.unreviewed or is_touched:
                _tell_user(session, Rank.NOTE, wording.GONE.format(root=root))
        for checkout in read.checkouts:
            self._on_checkout_read(session, checkout)
        failure_rank = Rank.NO_REVIEW if self._is_stop else Rank.NOTE
        for failure in read.failures:
            _tell_user(session, failure_rank, failure)
        for note in read.notes:
            _tell_user(session, Rank.NOTE, note)
        activity = session.activity
        activity.in_doubt = []
        # The record of touched files is kept if a checkout could not be read. It is also kept while
        # the turn waits for background work, since a formatter may still rewrite those files.
        if not (read.failures or self._waits_for_background):
            activity.touched = []
            activity.edited = []
            activity.has_run_a_command = False
            activity.since = self._situation.now
        return self._after_stop(session, read) if self._is_stop else []

    def _on_checkout_read(self, session: AgentSession, checkout: CheckoutRead) -> None:
        subject = session.subjects.setdefault(checkout.root, Subject())
        subject.unreviewed = list(checkout.unreviewed)
        subject.version = checkout.version
        in_doubt = set(session.activity.in_doubt)
        doubtful = [name for name in checkout.unreviewed if f"{checkout.root}/{name}" in in_doubt]
        if doubtful:
            _tell_user(session, Rank.NOTE, wording.IN_DOUBT.format(names=wording.listed(doubtful)))
        if checkout.by_others and self._ends_a_turn:
            names = wording.listed(checkout.by_others)
            _tell_user(session, Rank.NOTE, wording.BY_OTHERS.format(names=names))
        # If the agent has only restored earlier code, no review follows that could close the
        # findings about the undone work. They are closed here.
        if checkout.went_back and not checkout.unreviewed:
            titles = []
            for finding_id, finding in list(subject.standing.items()):
                if finding.is_about_tests or finding.path in checkout.went_back:
                    del subject.standing[finding_id]
                    titles.append(finding.title)
            _tell_user(session, Rank.OUTCOME, wording.went_back(titles))

    def _after_stop(self, session: AgentSession, read: FilesRead) -> list[Action]:
        """Queue the checkouts that need a review, or tell the user why there is none."""
        has_repository = self._situation.is_in_git or bool(read.checkouts)
        if not has_repository and not session.has_said_no_git:
            session.has_said_no_git = True
            _tell_user(session, Rank.NO_REVIEW, wording.NO_GIT)
        roots_with_work = [checkout.root for checkout in read.checkouts if checkout.unreviewed]
        if self._waits_for_background:
            if roots_with_work:
                _tell_user(session, Rank.NO_REVIEW, wording.POSTPONED)
            return []
        for subject in session.checkouts.values():
            if subject.sent_back and not subject.unreviewed:  # The agent has made no fix.
                _tell_unfixed_findings(session, subject)
        if roots_with_work and self._situation.is_paused:
            _tell_user(session, Rank.NO_REVIEW, wording.paused())
            return []
        self._roots_to_review = roots_with_work
        return [AwaitReviewer()] if roots_with_work else []

    # Reviews

    def _next_review(self, session: AgentSession) -> list[Action]:
        """Begin the review of the next queued checkout that still needs one."""
        if session.phase == "ended":
            return []
        while self._roots_to_review:
            root = self._roots_to_review.pop(0)
            subject = session.subjects.get(root)
            if not (subject and subject.unreviewed):
                continue
            if subject.failures and subject.version == subject.tried:
                continue  # The user has been told that the retry waits for the next prompt.
            if subject.sent_back >= MAX_SENT_BACK:
                _tell_user(session, Rank.NO_REVIEW, wording.sent_back_twice("the changes", subject))
                continue
            subject.is_in_review = True
            return [self._begin_review(session, root)]
        # With no tool events, all changes until the next stop count as the agent's. So the files
        # are read again before it goes on, to keep out what the user edited during the review.
        if session.phase == "working" and not (self._options.watch_tools or self._options.detached):
            self._is_stop = False
            self._ends_a_turn = False
            return [_read_files_action(session)]
        return []

    def _begin_review(self, session: AgentSession, key: str) -> StartReview:
        """Record that a review of `session.subjects[key]` begins, and return the action for it."""
        subject = session.subjects[key]
        subject.tried = subject.version
        task = session.task.as_text(with_claims=key != PLAN)
        review = StartReview(
            subject=key,
            task=task if self._options.send_task else None,
            task_parts=len(session.task.parts),
            ids_after=session.last_number,
            earlier_discussion=subject.discussion_id,
            # Only the reviews for one prompt share a discussion. One discussion for the whole
            # session would make each request to the model larger than the last.
            goes_on=bool(subject.sent_back and subject.can_go_on),
            dismissals=list(subject.dismissals),
        )
        subject.can_go_on = False
        session.last_number += RESERVED_IDS
        return review

    def _on_review_end(
        self, session: AgentSession, review: StartReview, outcome: ReviewOutcome
    ) -> list[Action]:
        subject = session.subjects.get(review.subject)
        if not subject:  # The checkout is gone, or a new session has taken the work over.
            return []
        subject.is_in_review = False
        if session.phase == "ended":  # Nobody would see the findings, so the work stays unreviewed.
            return []
        # Release the unused ids, unless another review has reserved later ones in the meantime.
        if session.last_number == review.ids_after + RESERVED_IDS:
            session.last_number = review.ids_after
        session.last_number = max(session.last_number, outcome.last_number)
        session.tokens += outcome.tokens

        decision = _decide(subject, outcome)
        _record_findings(subject, review, outcome, decision)
        what = _describe_subject(session, review.subject)
        rank, line = wording.outcome_line(outcome, decision, what)
        _tell_user(session, rank, line)
        actions: list[Action] = []
        if decision.sent_back or decision.is_sent_back_for_tests:
            subject.sent_back += 1
            text = wording.for_the_agent(outcome, decision, what, subject.sent_back)
            session.sent_text = text[:40]  # Enough to recognise the text if it returns as a prompt.
            session.phase = "working"
            actions.append(SendBack(text))
        if review.subject != PLAN:
            actions += _mark_reviewed_or_retry(session, subject, review, outcome)
        if outcome.discussion_id:
            # The user's line states only the latest cost, which includes the session's total.
            session.untold = [(rank, text) for rank, text in session.untold if rank != Rank.COST]
            _tell_user(session, Rank.COST, wording.cost(outcome.tokens, session.tokens))
            _tell_user(session, Rank.LINK, wording.link(outcome.discussion_id))
        if review.subject != PLAN:
            actions += self._next_review(session)
        return actions


def _read_files_action(session: AgentSession) -> ReadFiles:
    activity = session.activity
    has_run_a_command = activity.has_run_a_command or bool(activity.open_calls)
    with_broken_tests = []
    for root, subject in session.checkouts.items():
        if any(finding.is_about_tests for finding in subject.standing.values()):
            with_broken_tests.append(root)
    return ReadFiles(
        activity.touched, activity.edited, has_run_a_command, activity.since, with_broken_tests
    )


def _postpone_for_background(session: AgentSession, stop: Stopped) -> bool:
    """Record a stop's background tasks, and return whether its review has to wait for them.

    The review waits as long as another agent is running. A command may be a server that never
    ends, so a new command postpones one stop, and never two in a row.
    """
    activity = session.activity
    ids = [task.id for task in stop.background]
    has_new_task = not set(ids).issubset(activity.background_ids)
    activity.was_postponed = has_new_task and not activity.was_postponed
    activity.background_ids = ids
    has_agents = any(_AGENTS_TASK.search(task.type) for task in stop.background)
    return has_agents or activity.was_postponed


def _apply_dismissals(session: AgentSession, subject: Subject, agents_text: str) -> list[Action]:
    """Close the subject's findings that the agent dismisses in a text, and tell the user."""
    entries = []
    for ids, reason in dismissals_in(agents_text):
        open_ids = [finding_id for finding_id in ids if finding_id in subject.standing]
        if open_ids:
            titles = [subject.standing.pop(finding_id).title for finding_id in open_ids]
            entries.append(f"{', '.join(open_ids)}: {one_line(reason, 1000)}")
            _tell_user(session, Rank.DISMISSAL, wording.dismissed(titles, reason))
    subject.dismissals += entries
    # The dismissals are stored at once, since there may be no further review to record them.
    if entries and subject.discussion_id:
        return [StoreDismissals(subject.discussion_id, entries)]
    return []


def _decide(subject: Subject, outcome: ReviewOutcome) -> Decision:
    """Sort a review's findings by what is to happen to each."""
    sent_back = []
    stale = []
    told_twice = []
    new_minor = []
    for finding in outcome.findings:
        known = subject.standing.get(finding.id)
        # A failed review still lists Codex's earlier findings, but has not checked them again.
        if known and not outcome.is_done and not finding.is_about_tests:
            continue
        if not finding.is_serious:
            if not known:
                new_minor.append(finding)
        elif finding.is_stale:
            stale.append(finding)
        elif known and known.times_sent >= MAX_SENT_BACK:
            told_twice.append(finding)
        else:
            sent_back.append(finding)
    fixed = []
    for finding_id, known in subject.standing.items():
        if known.is_serious and finding_id in outcome.resolved:
            fixed.append(known.title)
    # Broken tests are usually reported as a finding. If there was no file to send to Codex, there
    # is no discussion and so no finding, but the agent is still sent back.
    are_tests_broken = bool(outcome.tests and outcome.tests.status == "broken")
    has_tests_finding = any(finding.is_about_tests for finding in sent_back)
    is_sent_back_for_tests = are_tests_broken and (has_tests_finding or not outcome.discussion_id)
    return Decision(sent_back, is_sent_back_for_tests, stale, told_twice, new_minor, fixed)


def _record_findings(
    subject: Subject, review: StartReview, outcome: ReviewOutcome, decision: Decision
) -> None:
    """Replace a subject's discussion and open findings with a review's, if Codex was asked."""
    if not outcome.discussion_id:
        return
    subject.discussion_id = outcome.discussion_id
    subject.can_go_on = outcome.is_done
    subject.dismissals = [entry for entry in subject.dismissals if entry not in review.dismissals]
    earlier = subject.standing
    subject.standing = {}
    for finding in outcome.findings:
        times_sent = earlier[finding.id].times_sent if finding.id in earlier else 0
        if finding in decision.sent_back:
            times_sent += 1
        subject.standing[finding.id] = OpenFinding(
            finding.title, finding.path, finding.is_serious, times_sent, finding.is_about_tests
        )


def _mark_reviewed_or_retry(
    session: AgentSession, subject: Subject, review: StartReview, outcome: ReviewOutcome
) -> list[Action]:
    """Mark a checkout's work as reviewed, or keep it for a retry if its review failed.

    After `MAX_FAILURES` failures the work is marked all the same, and the user is told its files.
    """
    if outcome.is_done:
        session.task.reviewed_parts = review.task_parts
    else:
        subject.failures += 1
        if subject.failures < MAX_FAILURES:
            _tell_user(session, Rank.DETAIL, wording.WILL_RETRY)
            return []
        names = wording.listed(subject.unreviewed)
        _tell_user(session, Rank.DETAIL, wording.GIVEN_UP.format(names=names))
    subject.failures = 0
    has_serious = any(finding.is_serious for finding in outcome.findings)
    have_passed = outcome.coverage == "whole" and outcome.are_tests_fine and not has_serious
    return [MarkReviewed(review.subject, have_passed)]


def _successor_of(other: AgentSession, *, keeps_findings: bool) -> AgentSession:
    """Return a new session that has the unfinished work of `other`."""
    subjects = {}
    for root, subject in other.checkouts.items():
        if keeps_findings:
            subjects[root] = replace(subject, is_in_review=False)
        else:
            subjects[root] = Subject(unreviewed=subject.unreviewed, version=subject.version)
    return AgentSession(
        phase="idle" if other.phase == "ended" else "working",
        last_number=other.last_number if keeps_findings else 0,
        activity=other.activity,
        subjects=subjects,
        task=other.task,
        untold=other.untold,
    )


def _tell_unfixed_findings(session: AgentSession, subject: Subject) -> None:
    """Tell the user which serious findings of a subject are still open."""
    titles = [finding.title for finding in subject.standing.values() if finding.is_serious]
    if titles and subject.discussion_id:
        text = wording.STILL_STANDS.format(titles=wording.titles(titles))
        _tell_user(session, Rank.SERIOUS, text)
        _tell_user(session, Rank.LINK, wording.link(subject.discussion_id))


def _describe_subject(session: AgentSession, key: str) -> str:
    """Return the words for a subject in a sentence, such as "the plan" or "the changes"."""
    if key == PLAN:
        return "the plan"
    return f"the changes in {key}" if len(session.checkouts) > 1 else "the changes"


def _tell_user(session: AgentSession, rank: Rank, text: str) -> None:
    """Queue a text for the next line that the user sees, unless the text is already queued."""
    if (rank, text) not in session.untold:
        session.untold.append((rank, text))


def _union(first: list[str], second: list[str]) -> list[str]:
    """Return the items of both lists in order, without duplicates."""
    return list(dict.fromkeys([*first, *second]))
