"""Helpers for the ids of discussions and turns. Codex makes UUIDv7s, which begin with the time."""


def short_id(discussion_id: str) -> str:
    """Abbreviate an id to its last 8 characters, since ids from the same day begin alike."""
    return discussion_id[-8:]


def first_id_at(unix_time: float) -> str:
    """Return a string that sorts after all ids made before `unix_time`, and before all others."""
    milliseconds = f"{int(unix_time * 1000):012x}"
    return f"{milliseconds[:8]}-{milliseconds[8:]}"
