"""Builds the list of a turn's messages from the items and the streamed text that Codex reports."""

from dataclasses import replace

from codex_discussion_mcp.codex.events import Item, ItemKind

# The role of each kind of item. Every other kind has the role "assistant".
_ROLES = {"user": "user", "command": "progress", "note": "progress"}
# The kinds of item that can be part of an answer.
_ANSWER_KINDS = ("answer", "partial", "unlabelled")


class Message:
    """One entry of a transcript: what the user or the model said, or a step such as a command."""

    def __init__(self, item: Item, complete: bool) -> None:
        self.id = item.id
        self.kind: ItemKind = item.kind
        self.role = _ROLES.get(item.kind, "assistant")
        self.is_finished = complete  # Codex is done with the item.
        # `self.complete` says that the text is whole. Only the model's text is streamed, so a
        # running command has its whole text although it is unfinished.
        self.complete = self.is_finished or self.role != "assistant"
        self.files_read = item.files_read
        self.command = item.command
        self.attached = item.attached
        self.is_compaction = item.is_compaction
        self._parts = [item.text]

    def append(self, text: str) -> None:
        self._parts.append(text)  # Joining on each token would be quadratic.

    @property
    def text(self) -> str:
        if len(self._parts) > 1:
            self._parts = ["".join(self._parts)]
        return self._parts[0]


class Transcript:
    """The messages of one turn, in order, beginning with the caller's question."""

    def __init__(self, turn_id: str, question: str = "") -> None:
        # The question is shown before Codex reports it as an item, so it needs an id of our own.
        self._question_id = f"{turn_id}:question"
        self._codex_question_id: str | None = None  # Set once Codex has reported the question.
        self._messages = {
            self._question_id: Message(Item(self._question_id, "user", question), complete=True)
        }
        self._withdrawn: dict[str, Message] = {}  # Half-written messages, removed at a retry.
        self._helper_messages: list[Message] = []
        # The parts of an answer that came just before a retry. A further answer replaces them.
        self._retried_answer_ids: list[str] = []
        self._is_edited = False  # The server has added, removed or replaced a message.
        self.interim_count = 0  # The number of remarks and questions from the model so far.
        self.was_question_compacted = False  # Codex summarised its context after the question.

    def restore(self, messages: list[Message], interim_count: int) -> None:
        """Replace the messages with those from the server's store, if it has any."""
        if messages:
            self._messages = {message.id: message for message in messages}
        self.interim_count = interim_count

    @property
    def is_stored_whole(self) -> bool:
        """Whether Codex's store has this same transcript.

        Codex stores neither unfinished messages nor the server's edits.
        """
        return not self._is_edited and all(message.is_finished for message in self.messages)

    @property
    def messages(self) -> list[Message]:
        """The messages that have text, with those adopted from helper threads last."""
        messages = (*self._messages.values(), *self._helper_messages)
        return [message for message in messages if message.text]

    @property
    def answers(self) -> list[list[Message]]:
        """The model's answers, each as a list of its parts.

        A turn can have several, because a steer (a message that the caller adds to a running turn)
        begins a new answer.
        """
        answers: list[list[Message]] = [[]]
        for message in self.messages:
            if message.role == "user":
                answers.append([])
            elif message.kind in _ANSWER_KINDS:
                answers[-1].append(message)
        return [parts for parts in answers if parts]

    @property
    def answer(self) -> Message | None:
        """The last answer, or None if there is none.

        An answer in several parts is joined into a new message, which is not in `messages`.
        """
        answers = self.answers
        if not answers:
            return None
        parts = answers[-1]
        if len(parts) == 1:
            return parts[0]
        text = "\n\n".join(part.text for part in parts)
        return Message(Item(f"{parts[0].id}:joined", "answer", text), parts[-1].complete)

    def missing_answer_warning(self) -> str | None:
        """Return a warning if a completed turn's answer is missing, cut off or ignores a steer."""
        answers = self.answers
        if not answers:
            return "The model gave no answer. Read the turn to see what it did, or ask again."
        last_part = answers[-1][-1]
        if last_part.kind == "partial" or not last_part.complete:
            return "The model stopped before the last part of its answer. Ask it to continue."
        messages = self.messages
        later_messages = messages[messages.index(last_part) + 1 :]
        if any(message.role == "user" for message in later_messages):
            return (
                "The model did not answer the last steer (a message added to the running turn). "
                "Send it again."
            )
        return None

    @property
    def has_output(self) -> bool:
        """Whether the model has begun to say or do anything in this turn."""
        return any(message.role != "user" for message in self._messages.values())

    @property
    def ran_in_review_mode(self) -> bool:
        """Whether the turn ran in Codex's built-in review mode, as reviews of release 0.1 did."""
        return any(message.kind == "mode" for message in self._messages.values())

    @property
    def has_compaction(self) -> bool:
        """Whether Codex summarised its context during this turn, to make room."""
        return any(message.is_compaction for message in self._messages.values())

    def of_kind(self, kind: ItemKind) -> list[Message]:
        return [message for message in self.messages if message.kind == kind]

    @property
    def size(self) -> int:
        """The number of characters in all messages."""
        return sum(len(message.text) for message in self.messages)

    def add(self, item: Item, *, finished: bool) -> None:
        """Add an item as a message, or replace the message that has the same id."""
        # The first user item is Codex's copy of the question. Later ones are steers.
        if item.kind == "user" and self._codex_question_id in (None, item.id):
            self._codex_question_id = item.id
            item = replace(item, id=self._question_id)
        if item.is_compaction and self._codex_question_id:
            self.was_question_compacted = True
        if item.id not in self._messages:
            self._label_last_as_remark()
            if item.kind in _ANSWER_KINDS:
                self._remove_retried_answer()
            if item.kind == "user":
                self._retried_answer_ids = []
        if finished and item.kind in ("remark", "question"):
            self.interim_count += 1
        self._messages[item.id] = Message(item, finished)

    def append(self, item_id: str, text: str) -> None:
        """Add streamed text to a message, and create the message if it is new."""
        if item_id not in self._messages:
            self.add(Item(item_id, "unlabelled", ""), finished=False)
        self._messages[item_id].append(text)
        self._withdrawn = {}

    def adopt(self, helper: "Transcript", label: str) -> None:
        """Add a helper thread's commands and other steps as evidence, but not what it said.

        Each message's id gets `label` as a prefix.
        """
        for message in helper.messages:
            if message.role == "progress":
                message.id = f"{label}:{message.id}"
                self._helper_messages.append(message)
                self._is_edited = True

    def restate_answer(self, text: str) -> None:
        """Replace the last answer with `text`, such as a readable form of a JSON answer."""
        parts = self.answers[-1] if self.answers else []
        for part in parts:
            del self._messages[part.id]
        answer_id = parts[-1].id if parts else f"{self._question_id}:answer"
        self._messages[answer_id] = Message(Item(answer_id, "answer", text), complete=True)
        self._is_edited = True

    def withdraw_unfinished(self) -> None:
        """Remove half-written messages, because Codex is retrying its request to the model.

        After a dropped stream, Codex never completes the message. It begins again under a new id.
        """
        unfinished = [message for message in self._messages.values() if not message.complete]
        for message in unfinished:
            del self._messages[message.id]
        withdrawn = {message.id: message for message in unfinished if message.text}
        if withdrawn:
            self._withdrawn = withdrawn

        # The stream may have dropped after a whole answer. Keep that one until another comes.
        last = next(reversed(self._messages.values()))
        if last.kind == "answer":
            answers = self.answers
            parts = answers[-1] if answers else []
            self._retried_answer_ids = [part.id for part in parts]

    def restore_withdrawn(self) -> None:
        """Put half-written messages back, for a turn that ended before a retry replaced them."""
        self._messages |= self._withdrawn

    def _remove_retried_answer(self) -> None:
        while self._retried_answer_ids:
            part_id = self._retried_answer_ids.pop()
            self._messages.pop(part_id, None)
            self._is_edited = True

    def _label_last_as_remark(self) -> None:
        """Relabel the last message as a remark if it is complete and unlabelled.

        Some models do not say whether a message is their answer. One that is followed by another
        item is taken to be a remark.
        """
        last = next(reversed(self._messages.values()))
        if last.kind == "unlabelled" and last.complete:
            last.kind = "remark"
            self.interim_count += 1
