"""The task that a review is judged against: what the user and the agent said to each other."""

from dataclasses import dataclass, field

MAX_PARTS = 12
MAX_CHARACTERS = 10_000  # The limit for each part.


@dataclass
class Task:
    """The user's recent prompts, with the agent's messages and plan that belong to them."""

    parts: list[list[str]] = field(default_factory=list)  # [XML tag, text] for each message.
    reviewed_parts: int = 0  # How many of the first parts a review has seen.
    plan: str | None = None
    last_said: str = ""  # The agent's message at its last stop.

    def add_prompt(self, prompt: str, *, is_typed_ahead: bool) -> None:
        """Add a prompt, and drop the parts that a review has already seen.

        A prompt that was typed ahead, while the agent was still working, extends the current task
        and drops no reviewed part.
        """
        if self.reviewed_parts and not is_typed_ahead:
            self.parts = self.parts[self.reviewed_parts :]
            self.reviewed_parts = 0
            self.plan = None
        if not prompt.strip():
            return
        # A prompt such as "do option 2" means nothing without the message that it answers.
        if self.last_said:
            self.parts.append(["agent_message_before", self.last_said[-MAX_CHARACTERS // 2 :]])
            self.last_said = ""
        self.parts.append(["user_prompt", prompt[:MAX_CHARACTERS]])
        dropped = max(len(self.parts) - MAX_PARTS, 0)
        self.parts = self.parts[dropped:]
        self.reviewed_parts = max(self.reviewed_parts - dropped, 0)

    def as_text(self, *, with_claims: bool) -> str | None:
        """Return the task for Codex, each part in an XML tag, or None if the task is empty.

        `with_claims` adds the agent's last message, for Codex to check. No English sentence
        introduces the parts, since Codex might then review in English and not the user's language.
        """
        parts = [*self.parts, ["approved_plan", self.plan or ""]]
        if with_claims:
            parts.append(["agent_claims", self.last_said])
        texts = [f"<{tag}>\n{text[:MAX_CHARACTERS]}\n</{tag}>" for tag, text in parts if text]
        return "\n".join(texts) or None
