"""The messages of one turn, built from its items."""

from dataclasses import replace

from codex_discussion_mcp.codex.events import Item, ItemKind

_ROLES = {"user": "user", "command": "progress", "note": "progress"}


class Message:
    def __init__(self, item: Item, complete: bool) -> None:
        self.id = item.id
        self.kind: ItemKind = item.kind
        self.role = _ROLES.get(item.kind, "assistant")
        self.complete = complete or self.role != "assistant"
        self.is_finished = complete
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
    def __init__(self, turn_id: str, question: str = "") -> None:
        # Shown before Codex echoes it, and so under an id of our own.
        self._question_id = f"{turn_id}:question"
        self._echo_id: str | None = None
        self._messages = {
            self._question_id: Message(Item(self._question_id, "user", question), complete=True)
        }
        self._withdrawn: dict[str, Message] = {}
        self._adopted: list[Message] = []
        self._asked_again: list[str] = []  # The ids of an answer after which the stream dropped.
        self._is_edited = False
        self.interim_count = 0
        self.was_question_compacted = False  # Codex compacted after it had taken the question.

    def restore(self, messages: list[Message], interim_count: int) -> None:
        """Takes the messages that the store has, in place of any that it had."""
        self._messages = {message.id: message for message in messages} or self._messages
        self.interim_count = interim_count

    @property
    def is_stored_whole(self) -> bool:
        """Whether Codex's store has it as we do. That lacks a half message, and our edits."""
        return not self._is_edited and all(message.is_finished for message in self.messages)

    @property
    def messages(self) -> list[Message]:
        return [message for message in (*self._messages.values(), *self._adopted) if message.text]

    @property
    def answers(self) -> list[list[Message]]:
        """The parts of each answer. A steer begins a new one."""
        answers: list[list[Message]] = [[]]
        for message in self.messages:
            if message.role == "user":
                answers.append([])
            elif message.kind in ("answer", "partial", "unlabelled"):
                answers[-1].append(message)
        return [parts for parts in answers if parts]

    @property
    def answer(self) -> Message | None:
        """The last one. If it has several parts, this is a message that only a cursor reaches."""
        answers = self.answers
        if not answers:
            return None
        parts = answers[-1]
        if len(parts) == 1:
            return parts[0]
        text = "\n\n".join(part.text for part in parts)
        return Message(Item(f"{parts[0].id}:joined", "answer", text), parts[-1].complete)

    def gap(self) -> str | None:
        """What the answer lacks, for a turn that Codex calls completed."""
        answers = self.answers
        if not answers:
            return "The model gave no answer. Read the turn for its remarks, or ask again."
        if answers[-1][-1].kind == "partial" or not answers[-1][-1].complete:
            return "The model stopped before the last part of its answer."
        speakers = [m for m in self.messages if m.role == "user" or m is answers[-1][-1]]
        return "The model did not answer the last steer." if speakers[-1].role == "user" else None

    @property
    def has_output(self) -> bool:
        return any(message.role != "user" for message in self._messages.values())

    @property
    def ran_in_a_mode(self) -> bool:
        return any(message.kind == "mode" for message in self._messages.values())

    @property
    def has_compaction(self) -> bool:
        return any(message.is_compaction for message in self._messages.values())

    def of_kind(self, kind: ItemKind) -> list[Message]:
        return [message for message in self.messages if message.kind == kind]

    @property
    def size(self) -> int:
        return sum(len(message.text) for message in self.messages)

    def add(self, item: Item, *, finished: bool) -> None:
        if item.kind == "user" and self._echo_id in (None, item.id):
            self._echo_id = item.id
            item = replace(item, id=self._question_id)
        if item.is_compaction and self._echo_id:
            self.was_question_compacted = True
        if item.id not in self._messages:
            self._label_last_as_remark()
            while self._asked_again and item.kind in ("answer", "partial", "unlabelled"):
                self._messages.pop(self._asked_again.pop(), None)
                self._is_edited = True
            if item.kind == "user":
                self._asked_again = []
        if finished and item.kind in ("remark", "question"):
            self.interim_count += 1
        self._messages[item.id] = Message(item, finished)

    def append(self, item_id: str, text: str) -> None:
        if item_id not in self._messages:
            self.add(Item(item_id, "unlabelled", ""), finished=False)
        self._messages[item_id].append(text)
        self._withdrawn = {}

    def adopt(self, helper: "Transcript", label: str) -> None:
        """Takes over what a helper thread did, as evidence. What it said stays out."""
        for message in helper.messages:
            if message.role == "progress":
                message.id = f"{label}:{message.id}"
                self._adopted.append(message)
                self._is_edited = True

    def restate_answer(self, text: str) -> None:
        """Puts the server's own rendering in place of the last answer."""
        parts = self.answers[-1] if self.answers else []
        for part in parts:
            del self._messages[part.id]
        name = parts[-1].id if parts else f"{self._question_id}:answer"
        self._messages[name] = Message(Item(name, "answer", text), complete=True)
        self._is_edited = True

    def withdraw_unfinished(self) -> None:
        """Takes half-written messages out.

        After a dropped stream Codex begins the message again, under a new id.
        """
        unfinished = [message for message in self._messages.values() if not message.complete]
        for message in unfinished:
            del self._messages[message.id]
        self._withdrawn = {m.id: m for m in unfinished if m.text} or self._withdrawn
        last = next(reversed(self._messages.values()))
        if last.kind == "answer":  # It stays only if no further answer comes.
            self._asked_again = [part.id for part in self.answers[-1]] if self.answers else []

    def restore_withdrawn(self) -> None:
        """Puts a half message back, for a turn that ended before anything replaced it."""
        self._messages |= self._withdrawn

    def _label_last_as_remark(self) -> None:
        last = next(reversed(self._messages.values()))
        if last.kind == "unlabelled" and last.complete:
            last.kind = "remark"
            self.interim_count += 1
