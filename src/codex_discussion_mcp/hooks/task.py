"""The task that a review is judged against: what the user and the agent said to each other."""

from codex_discussion_mcp.hooks.memory import Memory

MAX_PARTS = 12
MAX_CHARACTERS = 10_000  # For each part.


def add_prompt(memory: Memory, prompt: str, *, begins_a_task: bool) -> None:
    if begins_a_task and memory.reviewed_parts:
        memory.task, memory.plan_text = memory.task[memory.reviewed_parts :], None
        memory.reviewed_parts = 0
    part = ["user_prompt", prompt[:MAX_CHARACTERS]]
    if not prompt.strip() or (memory.task[-1:] == [part] and not begins_a_task):
        return
    if memory.last_said:  # A prompt such as "do option 2" means nothing without it.
        memory.task.append(["agent_message_before", memory.last_said[-MAX_CHARACTERS // 2 :]])
    memory.task, memory.last_said = [*memory.task, part][-MAX_PARTS:], ""


def task_text(memory: Memory, said: str = "") -> str | None:
    """In tags, since words of ours around them could decide the review's language."""
    parts = [*memory.task, ["approved_plan", memory.plan_text or ""], ["agent_claims", said]]
    texts = [f"<{tag}>\n{text[:MAX_CHARACTERS]}\n</{tag}>" for tag, text in parts if text]
    return "\n".join(texts) or None
