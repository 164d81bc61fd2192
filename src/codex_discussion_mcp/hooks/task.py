"""The task that a review is judged against: what the user and the agent said to each other."""

from dataclasses import dataclass, field

MAX_PARTS = 12
MAX_CHARACTERS = 10_000  # For each part.


@dataclass
class Task:
    parts: list[list[str]] = field(default_factory=list)  # Each one's tag and text.
    reviewed_parts: int = 0  # How many of them a review has seen.
    plan: str | None = None
    last_said: str = ""  # By the agent, at its last stop.

    def add_prompt(self, prompt: str, *, is_typed_ahead: bool) -> None:
        if self.reviewed_parts and not is_typed_ahead:
            self.parts = self.parts[self.reviewed_parts :]
            self.reviewed_parts = 0
            self.plan = None
        if not prompt.strip():
            return
        if self.last_said:  # A prompt such as "do option 2" means nothing without it.
            self.parts.append(["agent_message_before", self.last_said[-MAX_CHARACTERS // 2 :]])
            self.last_said = ""
        self.parts.append(["user_prompt", prompt[:MAX_CHARACTERS]])
        self.parts = self.parts[-MAX_PARTS:]

    def as_text(self, *, with_claims: bool) -> str | None:
        """The parts in tags. Words of ours around them could decide the review's language."""
        parts = [*self.parts, ["approved_plan", self.plan or ""]]
        if with_claims:
            parts.append(["agent_claims", self.last_said])
        texts = [f"<{tag}>\n{text[:MAX_CHARACTERS]}\n</{tag}>" for tag, text in parts if text]
        return "\n".join(texts) or None
