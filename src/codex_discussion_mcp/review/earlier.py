"""What a round takes over from the rounds before it."""

from dataclasses import dataclass, replace
from functools import partial

from codex_discussion_mcp.discussion.handler import TurnContext
from codex_discussion_mcp.review.baseline import Baseline
from codex_discussion_mcp.review.input import ReviewInput
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.round import Outcome, Round
from codex_discussion_mcp.review.rows import BaselineRow, kept_baseline, outcome_of
from codex_discussion_mcp.review.target import Options, ReviewRequest
from codex_discussion_mcp.util.errors import DiscussionError


@dataclass
class EarlierRounds:
    """What a round takes from those before it."""

    latest: Outcome | None = None
    latest_plan: str | None = None
    # Of the last round in which every reviewer finished
    baseline: Baseline | None = None
    baseline_state: str | None = None
    was_compacted: bool = False  # In that round or since.

    @classmethod
    async def read(cls, context: TurnContext) -> "EarlierRounds":
        earlier = cls()
        async for turn in context.earlier_turns():
            if turn.is_running:
                message = "A turn is running in this discussion. Wait for its end first."
                raise DiscussionError("DISCUSSION_BUSY", message)
            earlier.was_compacted |= turn.transcript.has_compaction
            outcome = outcome_of(turn)
            if not outcome:
                continue
            baseline = kept_baseline(turn)
            if not earlier.latest:
                earlier.latest = outcome
                earlier.latest_plan = baseline.plan if baseline else None
            if outcome.has_all_reviews:
                earlier.baseline = baseline
                earlier.baseline_state = outcome.round.state
                # No round will need the baselines before this one.
                await context.services.history.forget_rows(BaselineRow, turn.thread.id, turn.id)
                break
        return earlier

    @classmethod
    async def taken_over(cls, discussion_id: str, context: TurnContext) -> "EarlierRounds":
        """The rounds of another discussion, of which the new thread has seen nothing."""
        history, thread = context.services.history, await context.codex.thread(discussion_id)
        turns = partial(history.newest_first, context.codex, thread)
        earlier = await cls.read(replace(context, earlier_turns=turns))
        await history.forget_rows(BaselineRow, discussion_id)
        if not earlier.latest:
            raise DiscussionError("INVALID_ARGUMENT", "That review is lost.", kind="recordLost")
        earlier.was_compacted = True
        return earlier

    @property
    def still_in_view(self) -> Round | None:
        """The latest round, if the discussion's own thread has all that it was sent there."""
        if self.latest and self.latest.has_all_reviews and not self.was_compacted:
            return self.latest.round
        return None

    def next_round(self, request: ReviewRequest, *, is_new_thread: bool) -> Round:
        """The round as the request and the last round give it, before its input is read."""
        gets_tools = is_new_thread and not request.target.is_plan
        if not self.latest:
            ledger = Ledger().dismissing(request.dismiss).numbering_after(request.ids_after)
            options = request.options.after(Options())
            return Round(
                target=request.target, options=options, ledger=ledger, has_tools=gets_tools
            )
        last = self.latest.round
        if last.is_lost:
            message = "The server's store has lost the last round of this review. Begin a new one."
            raise DiscussionError("INVALID_ARGUMENT", message, kind="recordLost")
        ledger = self.latest.ledger.dismissing(request.dismiss).numbering_after(request.ids_after)
        return Round(
            target=request.target.after(last.target),
            options=request.options.after(last.options),
            ledger=ledger.after_a_loss() if last.may_have_lost_findings else ledger,
            follows_a_loss=last.may_have_lost_findings,
            has_tools=last.has_tools or gets_tools,
            proofs_made=last.proofs_made,
            flaky=last.flaky,
            judged_rewrites=last.judged_rewrites,
        )


def with_input(review: Round, review_input: ReviewInput, baseline_state: str | None) -> Round:
    """Notes what the round reviews, and which earlier findings there is ground to think fixed."""
    ledger = review.ledger
    if review_input.since is not None:
        ledger = ledger.following(review_input.since, baseline_state, review_input.digest)
    standing, fixable, fixable_elsewhere = dict(ledger.standing), list[str](), list[str]()
    changed_since = {diff.name for diff in review_input.since or []}
    for name, finding in ledger.standing.items():
        version = review_input.version_of(finding.path)
        # With `paths`, the state can differ although nothing that is reviewed does.
        is_untouched = review_input.since == [] and finding.state == baseline_state
        # An imported finding has no state, but its proof can show that it was fixed.
        if finding.state is None and finding.is_proven:
            fixable_elsewhere.append(name)
        if finding.state is None or is_untouched:  # A change counts from here on.
            standing[name] = replace(finding, state=review_input.digest, file_version=version)
            continue
        has_changed = finding.file_version != version
        if finding.file_version is None:  # It was imported.
            has_changed = finding.path in changed_since
            standing[name] = replace(finding, file_version="earlier" if has_changed else version)
        if finding.state != review_input.digest and review_input.shows(finding):
            (fixable if has_changed else fixable_elsewhere).append(name)
    return replace(
        review,
        ledger=replace(ledger, standing=standing),
        fixable=fixable,
        fixable_elsewhere=fixable_elsewhere,
        source=review_input.source,
        state=review_input.digest,
        old_side=review_input.old_side,
        file_count=len(review_input.diffs) + len(review_input.unseen),
        unseen=review_input.unseen,
    )
