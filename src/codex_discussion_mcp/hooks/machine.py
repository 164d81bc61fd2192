"""Every decision of the hooks. Events and facts go in, and actions come out. No I/O.

A session is in one of four phases:

    new --prompt, call--> working --stop--> idle --session's end--> ended
                           ^    |            |
                           |    +-- a stop that waits for background work stays here
                           +--prompt, call, or the agent is sent back--+

Each of the agent's changes moves in one direction, and leaves only by one of the two last arrows:

    touched --files are read--> unreviewed --a review ends well--> reviewed
                                     +--two reviews fail, or the folder goes--> named to the user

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
    Failed,
    FilesRead,
    Input,
    MarkReviewed,
    PlanPresented,
    Prompted,
    ReadFiles,
    Review,
    ReviewEnded,
    ReviewerFree,
    ReviewWasKilled,
    SendBack,
    SessionEnded,
    Stopped,
    StoreDismissals,
)
from codex_discussion_mcp.hooks.outcome import Decision, ReviewOutcome
from codex_discussion_mcp.hooks.state import PLAN, Call, Session, Standing, Subject
from codex_discussion_mcp.hooks.task import MAX_CHARACTERS
from codex_discussion_mcp.hooks.wording import MAX_SENT_BACK, Rank
from codex_discussion_mcp.util.wire import one_line

MAX_FAILURES = 2
RESERVED_IDS = 100  # For a review that is running. If it is killed, nobody knows how many it used.
_NOTIFICATION = "<task-notification>"  # How Claude Code tells its model of a background task.
_AGENTS_TASK = re.compile("agent|workflow|teammate")  # The types of background tasks that end.


@dataclass(frozen=True)
class Situation:
    """What holds for the whole of one event."""

    options: HookOptions
    now: float
    is_prompt: bool = False
    is_paused: bool = False
    is_in_git: bool = True


class Machine:
    """Takes one event of the host, and the answers to the actions that follow from it."""

    def __init__(self, situation: Situation) -> None:
        self._options = situation.options
        self._situation = situation
        self._is_prompt = situation.is_prompt
        self._is_stop = False
        self._has_read_files = False
        self._ends_a_turn = False
        self._waits_for_background = False
        self._to_review: list[str] = []

    def receive(self, session: Session, given: Input) -> list[Action]:
        """Changes `session`, and returns what is to be done next."""
        match given:
            case CallNote():
                self._on_call(session, given)
            case Prompted():
                return self._on_prompt(session, given)
            case Stopped():
                return self._on_stop(session, given)
            case PlanPresented():
                return self._on_plan(session, given)
            case SessionEnded():
                return self._on_session_end(session)
            case FilesRead():
                return self._on_files_read(session, given)
            case CheckoutRead():
                self._on_checkout_read(session, given)
            case ReviewerFree():
                self._has_read_files = True
                return self._next_review(session)
            case ReviewEnded(review, outcome):
                return self._on_review_end(session, review, outcome)
            case ReviewWasKilled():
                for subject in session.checkouts.values():
                    subject.is_in_review = False
                    subject.can_go_on = False
                _tell(session, Rank.NO_REVIEW, wording.KILLED)
            case Failed(cause):
                # A prompt's turn begins all the same, and a stop has not ended its turn.
                if self._is_prompt or (self._is_stop and not self._has_read_files):
                    session.phase = "working"
                _tell(session, Rank.NO_REVIEW, wording.NOT_REVIEWED.format(cause=cause))
        return []

    def take_line(self, session: Session) -> str:
        """The text for the user. Notes wait for a stop, where they follow its outcome."""
        due = [each for each in session.untold if not (self._is_prompt and each[0] == Rank.NOTE)]
        session.untold = [each for each in session.untold if each not in due]
        return wording.joined(due)

    def continued(self, session: Session, other: Session) -> Session | None:
        """The state with which a new session takes over the work of `other`, if it does.

        A cleared session goes on under a new id, and an accepted plan even with no prompt.
        """
        is_prompt = self._is_prompt
        has_ended = other.phase == "ended"
        is_accepted_plan = other.has_presented_a_plan and not is_prompt
        is_unwatched_turn = other.phase == "working" and not self._options.watch_tools
        if (has_ended and (other.has_work or other.untold)) or is_accepted_plan:
            return _taken_over(other, keeps_findings=not is_prompt)
        if is_unwatched_turn and not is_prompt:
            return _taken_over(other, keeps_findings=True)
        if other.has_work or is_unwatched_turn:
            _tell(session, Rank.NOTE, wording.OTHER_SESSION)
        return None

    # The host's events

    def _on_call(self, session: Session, note: CallNote) -> None:
        activity = session.activity
        activity.since = activity.since or note.time
        if note.kind != "looked" and session.phase != "ended":
            session.phase = "working"
        if note.kind == "edited":
            activity.edited = _union(activity.edited, note.changed)
            activity.touched = _union(activity.touched, note.changed)
            return
        # The end of a call counts even if its beginning was never noted.
        if activity.open_calls or note.kind in ("ended", "backgrounded"):
            activity.touched = _union(activity.touched, note.changed)
            activity.has_run_a_command = True
        for each in activity.open_calls:
            each.changed = _union(each.changed, note.changed)
        alike = [each for each in activity.open_calls if each.id == note.call]
        if alike and note.kind in ("ended", "backgrounded"):
            activity.open_calls.remove(alike[-1])
        if note.kind in ("began", "backgrounded"):
            may_outlive = note.is_subagents or note.kind == "backgrounded"
            activity.open_calls.append(Call(note.call, may_outlive))

    def _on_prompt(self, session: Session, prompt: Prompted) -> list[Action]:
        # Gemini CLI sends our own findings as a further prompt.
        is_ours = bool(session.sent_text and session.sent_text in prompt.text)
        is_users = not (is_ours or prompt.text.lstrip().startswith(_NOTIFICATION))
        # A prompt that is typed during a turn has that turn's id.
        is_typed_ahead = bool(prompt.id) and prompt.id == session.prompt_id
        is_repeated = is_typed_ahead and digest(prompt.text) == session.prompt_digest
        if is_users and not is_repeated:
            session.prompt_id = prompt.id
            session.prompt_digest = digest(prompt.text)
            for subject in session.subjects.values():
                subject.sent_back = 0
                if subject.failures:
                    subject.tried = None
            if self._options.send_task:
                session.task.add_prompt(prompt.text, is_typed_ahead=is_typed_ahead)
        if session.phase == "working":
            if is_typed_ahead or not is_users:
                return []
            # The user has interrupted the turn, so no stop has ended it.
            self._close_calls(session, with_background=False)
        session.phase = "working"
        return [_read_files(session)]

    def _on_stop(self, session: Session, stop: Stopped) -> list[Action]:
        self._is_stop = True
        if session.phase == "new" and self._situation.is_in_git and not self._options.watch_tools:
            _tell(session, Rank.NO_REVIEW, wording.NO_PROMPT)
        actions: list[Action] = []
        for subject in session.checkouts.values():
            actions += _take_dismissals(session, subject, stop.said)
        if self._options.send_task:
            session.task.plan = stop.approved_plan or session.task.plan
            session.task.last_said = stop.said[-MAX_CHARACTERS:]
        self._waits_for_background = _must_wait(session, stop)
        if session.phase != "new":
            self._close_calls(session, with_background=not self._waits_for_background)
        if not self._waits_for_background:
            session.phase = "idle"
            session.has_presented_a_plan = False
        return [*actions, _read_files(session)]

    def _on_session_end(self, session: Session) -> list[Action]:
        if session.phase == "working":
            self._close_calls(session, with_background=True)
        session.phase = "ended"
        # Otherwise what others change in those files until the next session would be the agent's.
        return [_read_files(session)] if session.activity.touched else []

    def _close_calls(self, session: Session, *, with_background: bool) -> None:
        """Ends the calls for which the host has sent no end."""
        activity = session.activity
        self._ends_a_turn |= session.phase == "working"
        if not self._options.watch_tools:  # Then the whole turn counts as one call.
            activity.touched = [EVERYTHING]
            activity.has_run_a_command = True
        for call in list(activity.open_calls):
            if with_background or not call.may_outlive_a_prompt:
                activity.open_calls.remove(call)
                unexplained = [path for path in call.changed if path not in activity.edited]
                activity.in_doubt = _union(activity.in_doubt, unexplained)

    def _on_plan(self, session: Session, plan: PlanPresented) -> list[Action]:
        subject = session.subjects.setdefault(PLAN, Subject())
        subject.version = digest(without_dismissals(plan.text).split())
        session.has_presented_a_plan = True
        session.task.plan = None
        actions = _take_dismissals(session, subject, plan.text)
        if self._situation.is_paused:
            _tell(session, Rank.NO_REVIEW, wording.PLAN_PAUSED)
        elif subject.version == subject.tried and subject.can_go_on:
            _tell_what_still_stands(session, subject)
        elif subject.sent_back >= MAX_SENT_BACK:
            _tell(session, Rank.NO_REVIEW, wording.sent_back_twice("the plan", subject))
        else:
            argument = {"planFile": plan.file} if plan.file else {"plan": plan.text}
            actions.append(replace(self._begin_review(session, PLAN), plan=argument))
        # A plan's file may be one that the policy hides, so its text is never part of the task.
        if self._options.send_task and not plan.file:
            session.task.plan = plan.text[:MAX_CHARACTERS]
        return actions

    # Files

    def _on_files_read(self, session: Session, read: FilesRead) -> list[Action]:
        for root in read.gone:
            subject = session.subjects.pop(root, Subject())
            is_touched = any(path.startswith(f"{root}/") for path in session.activity.touched)
            if subject.unreviewed or is_touched:
                _tell(session, Rank.NOTE, wording.GONE.format(root=root))
        for checkout in read.checkouts:
            self._on_checkout_read(session, checkout)
        for failure in read.failures:
            _tell(session, Rank.NO_REVIEW if self._is_stop else Rank.NOTE, failure)
        for note in read.notes:
            _tell(session, Rank.NOTE, note)
        activity = session.activity
        activity.in_doubt = []
        # While the turn goes on, a formatter may still rewrite a file that the agent has written.
        if not (read.failures or self._waits_for_background):
            activity.touched = []
            activity.edited = []
            activity.has_run_a_command = False
            activity.since = self._situation.now
        return self._after_stop(session, read) if self._is_stop else []

    def _on_checkout_read(self, session: Session, checkout: CheckoutRead) -> None:
        subject = session.subjects.setdefault(checkout.root, Subject())
        subject.unreviewed = list(checkout.unreviewed)
        subject.version = checkout.version
        activity = session.activity
        in_doubt = set(activity.in_doubt)
        doubtful = [name for name in checkout.unreviewed if f"{checkout.root}/{name}" in in_doubt]
        if doubtful:
            _tell(session, Rank.NOTE, wording.IN_DOUBT.format(names=wording.listed(doubtful)))
        if checkout.by_others and self._ends_a_turn:
            names = wording.listed(checkout.by_others)
            _tell(session, Rank.NOTE, wording.BY_OTHERS.format(names=names))
        if checkout.went_back and not checkout.unreviewed:
            titles = []
            for name, finding in list(subject.standing.items()):
                if finding.is_about_tests or finding.path in checkout.went_back:
                    titles.append(subject.standing.pop(name).title)
            _tell(session, Rank.OUTCOME, wording.went_back(titles))

    def _after_stop(self, session: Session, read: FilesRead) -> list[Action]:
        if not (self._situation.is_in_git or read.checkouts or session.has_said_no_git):
            session.has_said_no_git = True
            _tell(session, Rank.NO_REVIEW, wording.NO_GIT)
        with_work = [each.root for each in read.checkouts if each.unreviewed]
        if self._waits_for_background:
            if with_work:
                _tell(session, Rank.NO_REVIEW, wording.POSTPONED)
            return []
        for subject in session.checkouts.values():
            if subject.sent_back and not subject.unreviewed:
                _tell_what_still_stands(session, subject)
        if with_work and self._situation.is_paused:
            _tell(session, Rank.NO_REVIEW, wording.PAUSED)
            return []
        self._to_review = with_work
        return [AwaitReviewer()] if with_work else []

    # Reviews

    def _next_review(self, session: Session) -> list[Action]:
        if session.phase == "ended":
            return []
        while self._to_review:
            root = self._to_review.pop(0)
            subject = session.subjects.get(root)
            if not (subject and subject.unreviewed):
                continue
            if subject.failures and subject.version == subject.tried:
                continue  # The user knows that it waits for the next prompt or edit.
            if subject.sent_back >= MAX_SENT_BACK:
                _tell(session, Rank.NO_REVIEW, wording.sent_back_twice("the changes", subject))
                continue
            subject.is_in_review = True
            return [self._begin_review(session, root)]
        # With no tool events, only a reading can keep out what the user edited during the review.
        if session.phase == "working" and not (self._options.watch_tools or self._options.detached):
            self._is_stop = False
            self._ends_a_turn = False
            return [_read_files(session)]
        return []

    def _begin_review(self, session: Session, key: str) -> Review:
        subject = session.subjects[key]
        subject.tried = subject.version
        task = session.task.as_text(with_claims=key != PLAN)
        review = Review(
            subject=key,
            task=task if self._options.send_task else None,
            task_parts=len(session.task.parts),
            ids_after=session.last_number,
            earlier_discussion=subject.discussion_id,
            # Only the rounds for one prompt share a thread, so that no request grows all day.
            goes_on=bool(subject.sent_back and subject.can_go_on),
            dismissals=list(subject.dismissals),
        )
        subject.can_go_on = False
        session.last_number += RESERVED_IDS
        return review

    def _on_review_end(
        self, session: Session, review: Review, outcome: ReviewOutcome
    ) -> list[Action]:
        subject = session.subjects.get(review.subject)
        if not subject:  # The checkout is gone, or a new session has taken the work over.
            return []
        subject.is_in_review = False
        if session.phase == "ended":  # Nobody would hear of it, so the work stays unreviewed.
            return []
        if session.last_number == review.ids_after + RESERVED_IDS:
            session.last_number = review.ids_after
        session.last_number = max(session.last_number, outcome.last_number)
        session.tokens += outcome.tokens

        decision = _decide(subject, outcome)
        _enter(subject, review, outcome, decision)
        what = _name_of(session, review.subject)
        _tell(session, *wording.outcome_line(outcome, decision, what))
        actions: list[Action] = []
        if decision.sent_back or decision.is_sent_back_for_tests:
            subject.sent_back += 1
            text = wording.for_the_agent(outcome, decision, what, subject.sent_back)
            session.sent_text = text[:40]
            session.phase = "working"
            actions.append(SendBack(text))
        if review.subject != PLAN:
            actions += _settle_work(session, subject, review, outcome)
        if outcome.discussion_id:
            session.untold = [each for each in session.untold if each[0] != Rank.COST]
            _tell(session, Rank.COST, wording.cost(outcome.tokens, session.tokens))
            _tell(session, Rank.LINK, wording.link(outcome.discussion_id))
        return actions if review.subject == PLAN else actions + self._next_review(session)


def _read_files(session: Session) -> ReadFiles:
    activity = session.activity
    has_run_a_command = activity.has_run_a_command or bool(activity.open_calls)
    red = []
    for root, subject in session.checkouts.items():
        if any(finding.is_about_tests for finding in subject.standing.values()):
            red.append(root)
    return ReadFiles(activity.touched, activity.edited, has_run_a_command, activity.since, red)


def _must_wait(session: Session, stop: Stopped) -> bool:
    """Other agents are waited for. A command may be a server, so it gets one stop at most."""
    activity = session.activity
    ids = [task.id for task in stop.background]
    has_new_task = not set(ids) <= set(activity.background_ids)
    activity.was_postponed = has_new_task and not activity.was_postponed
    activity.background_ids = ids
    has_agents = any(_AGENTS_TASK.search(task.type) for task in stop.background)
    return has_agents or activity.was_postponed


def _take_dismissals(session: Session, subject: Subject, said: str) -> list[Action]:
    entries = []
    for ids, reason in dismissals_in(said):
        own_ids = [name for name in ids if name in subject.standing]
        if own_ids:
            titles = [subject.standing.pop(name).title for name in own_ids]
            entries.append(f"{', '.join(own_ids)}: {one_line(reason, 1000)}")
            _tell(session, Rank.DISMISSAL, wording.dismissed(titles, reason))
    subject.dismissals += entries
    if entries and subject.discussion_id:  # At once, since there may be no further round.
        return [StoreDismissals(subject.discussion_id, entries)]
    return []


def _decide(subject: Subject, outcome: ReviewOutcome) -> Decision:
    """Sorts a review's findings by what is to happen to each."""
    sent_back, stale, told_twice, new_minor = [], [], [], []
    for finding in outcome.findings:
        known = subject.standing.get(finding.id)
        # A round that failed has not looked at Codex's earlier findings again.
        is_unchecked = known and not outcome.is_done and not finding.is_about_tests
        if is_unchecked:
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
    for name, known in subject.standing.items():
        if known.is_serious and name in outcome.resolved:
            fixed.append(known.title)
    # With no turn, broken tests have no finding.
    is_broken = bool(outcome.tests and outcome.tests.status == "broken")
    has_tests_finding = any(finding.is_about_tests for finding in sent_back)
    is_for_tests = is_broken and (has_tests_finding or not outcome.discussion_id)
    return Decision(sent_back, is_for_tests, stale, told_twice, new_minor, fixed)


def _enter(subject: Subject, review: Review, outcome: ReviewOutcome, decision: Decision) -> None:
    """Takes over the findings that stand after a review."""
    if not outcome.discussion_id:
        return
    subject.discussion_id = outcome.discussion_id
    subject.can_go_on = outcome.is_done
    subject.dismissals = [each for each in subject.dismissals if each not in review.dismissals]
    earlier, subject.standing = subject.standing, {}
    for finding in outcome.findings:
        times_sent = earlier[finding.id].times_sent if finding.id in earlier else 0
        if finding in decision.sent_back:
            times_sent += 1
        subject.standing[finding.id] = Standing(
            finding.title, finding.path, finding.is_serious, times_sent, finding.is_about_tests
        )


def _settle_work(
    session: Session, subject: Subject, review: Review, outcome: ReviewOutcome
) -> list[Action]:
    """Marks a checkout's work as reviewed, keeps it for one more try, or gives it up."""
    if outcome.is_done:
        session.task.reviewed_parts = review.task_parts
    else:
        subject.failures += 1
        if subject.failures < MAX_FAILURES:
            _tell(session, Rank.DETAIL, wording.WILL_RETRY)
            return []
        names = wording.listed(subject.unreviewed)
        _tell(session, Rank.DETAIL, wording.GIVEN_UP.format(names=names))
    subject.failures = 0
    has_serious = any(finding.is_serious for finding in outcome.findings)
    have_passed = outcome.coverage == "whole" and outcome.are_tests_fine and not has_serious
    return [MarkReviewed(review.subject, have_passed)]


def _taken_over(other: Session, *, keeps_findings: bool) -> Session:
    """A new session with the unfinished work of another."""
    subjects = {}
    for root, subject in other.checkouts.items():
        fresh = Subject(unreviewed=subject.unreviewed, version=subject.version)
        subjects[root] = replace(subject, is_in_review=False) if keeps_findings else fresh
    return Session(
        phase="idle" if other.phase == "ended" else "working",
        last_number=other.last_number if keeps_findings else 0,
        activity=other.activity,
        subjects=subjects,
        task=other.task,
        untold=other.untold,
    )


def _tell_what_still_stands(session: Session, subject: Subject) -> None:
    titles = [each.title for each in subject.standing.values() if each.is_serious]
    if titles and subject.discussion_id:
        _tell(session, Rank.SERIOUS, wording.STILL_STANDS.format(titles=wording.titles(titles)))
        _tell(session, Rank.LINK, wording.link(subject.discussion_id))


def _name_of(session: Session, key: str) -> str:
    if key == PLAN:
        return "the plan"
    return f"the changes in {key}" if len(session.checkouts) > 1 else "the changes"


def _tell(session: Session, rank: Rank, text: str) -> None:
    if (rank, text) not in session.untold:
        session.untold.append((rank, text))


def _union(first: list[str], second: list[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))
