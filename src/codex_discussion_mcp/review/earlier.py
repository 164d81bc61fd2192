"""Carries the findings, the target and the options of earlier rounds into a new round."""

from dataclasses import dataclass, replace
from functools import partial

from codex_discussion_mcp.discussion.handler import TurnContext
from codex_discussion_mcp.review.baseline import Baseline
from codex_discussion_mcp.review.input import ReviewInput
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.round import Outcome, Round
from codex_discussion_mcp.review.rows import BaselineRow, outcome_of, stored_baseline
from codex_discussion_mcp.review.target import Options, ReviewRequest
from codex_discussion_mcp.util.errors import DiscussionError


@dataclass
class EarlierRounds:
    """What a new round needs to know about the earlier rounds of its review."""

    latest: Outcome | None = None
    latest_plan: str | None = None  # The plan's text in the latest round, if that reviewed a plan.
    # The baseline is what was reviewed in the last round in which every reviewer finished.
    baseline: Baseline | None = None
    baseline_state: str | None = None  # The digest of the baseline's files or plan.
    # Whether Codex has summarised the thread in or after that round, which drops old messages.
    was_compacted: bool = False

    @classmethod
    async def read(cls, context: TurnContext) -> "EarlierRounds":
        """Read the discussion's turns back to the baseline, and delete any older baselines.

        Raise DISCUSSION_BUSY if one of those turns is still running.
        """
        earlier = cls()
        async for turn in context.earlier_turns():
            if turn.is_running:
                message = "A turn is running in this discussion. Wait for its end first."
                raise DiscussionError("DISCUSSION_BUSY", message)
            earlier.was_compacted |= turn.transcript.has_compaction
            outcome = outcome_of(turn)
            if not outcome:
                continue
            baseline = stored_baseline(turn)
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
    async def read_other_discussion(
        cls, discussion_id: str, context: TurnContext
    ) -> "EarlierRounds":
        """Read the rounds of another discussion, so that a new one can continue its review.

        The other discussion's stored baselines are deleted. Raise if it has no round.
        """
        history = context.services.history
        thread = await context.codex.thread(discussion_id)
        turns = partial(history.newest_first, context.codex, thread)
        earlier = await cls.read(replace(context, earlier_turns=turns))
        await history.forget_rows(BaselineRow, discussion_id)
        if not earlier.latest:
            message = "The earlier review has no saved round to continue from. Begin a new review."
            raise DiscussionError("INVALID_ARGUMENT", message, kind="recordLost")
        # Like a compacted thread, the new thread lacks the earlier diff and must get all of it.
        earlier.was_compacted = True
        return earlier

    @property
    def round_in_context(self) -> Round | None:
        """The latest round, if it finished and its diff is still in the own thread's context."""
        if self.latest and self.latest.has_all_reviews and not self.was_compacted:
            return self.latest.round
        return None

    def next_round(self, request: ReviewRequest, *, is_new_thread: bool) -> Round:
        """Return a new round from the request, with the ledger and defaults of the latest round.

        `with_input` completes the round once the change or plan has been read. Raise if the store
        has lost the latest round.
        """
        # Codex accepts the proof tools only when a thread starts, and a plan has no proofs.
        gets_tools = is_new_thread and not request.target.is_plan
        if not self.latest:
            ledger = Ledger().dismissing(request.dismiss).numbering_after(request.ids_after)
            options = request.options.after(Options())
            return Round(
                target=request.target, options=options, ledger=ledger, has_tools=gets_tools
            )
        last = self.latest.round
        if last.is_lost:
            message = "This tool's database has lost the last round. Begin a new review."
            raise DiscussionError("INVALID_ARGUMENT", message, kind="recordLost")
        ledger = self.latest.ledger.dismissing(request.dismiss).numbering_after(request.ids_after)
        if last.may_have_lost_findings:
            ledger = ledger.after_a_loss()
        return Round(
            target=request.target.after(last.target),
            options=request.options.after(last.options),
            ledger=ledger,
            follows_a_loss=last.may_have_lost_findings,
            has_tools=last.has_tools or gets_tools,
            proofs_made=last.proofs_made,
            flaky=last.flaky,
            judged_rewrites=last.judged_rewrites,
        )


def with_input(review: Round, review_input: ReviewInput, baseline_state: str | None) -> Round:
    """Return the round with the facts about its input, and with the findings that may be fixed.

    An earlier finding may be fixed only if something has changed since it was reported. It goes
    into `fixable` if its own file has changed, and otherwise into `fixable_elsewhere`.

    A finding that `old_threads.py` imported has no `state` and no `file_version`. It gets them
    here, so that later rounds can detect a change.
    """
    ledger = review.ledger
    if review_input.since is not None:
        ledger = ledger.after_edits(review_input.since, baseline_state, review_input.digest)
    standing = dict(ledger.standing)
    fixable: list[str] = []
    fixable_elsewhere: list[str] = []
    changed_since = {diff.name for diff in review_input.since or []}
    for name, finding in ledger.standing.items():
        version = review_input.version_of(finding.path)
        # If the target has `paths`, the digest can differ although no reviewed file does.
        is_untouched = review_input.since == [] and finding.state == baseline_state
        # An imported finding has no state to compare, but its proof can show that it was fixed.
        if finding.state is None and finding.is_proven:
            fixable_elsewhere.append(name)
        if finding.state is None or is_untouched:
            # Only a change after this round can count as a fix.
            standing[name] = replace(finding, state=review_input.digest, file_version=version)
            continue
        has_changed = finding.file_version != version
        if finding.file_version is None:  # The finding was imported.
            has_changed = finding.path in changed_since
            # "earlier" equals no real version, so the file counts as changed in later rounds too.
            file_version = "earlier" if has_changed else version
            standing[name] = replace(finding, file_version=file_version)
        if finding.state != review_input.digest and review_input.shows(finding):
            if has_changed:
                fixable.append(name)
            else:
                fixable_elsewhere.append(name)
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
