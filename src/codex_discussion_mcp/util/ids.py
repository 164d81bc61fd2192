"""The ids of discussions and turns. Codex makes them as UUIDv7, which begins with the time."""


def short_id(discussion_id: str) -> str:
    """The end of an id. The beginnings of one day's ids are alike."""
    return discussion_id[-8:]


def first_id_at(unix_time: float) -> str:
    """A text that sorts before every id that is made from this time on, and after earlier ones."""
    milliseconds = f"{int(unix_time * 1000):012x}"
    return f"{milliseconds[:8]}-{milliseconds[8:]}"
