"""The short form of a discussion's id."""


def short_id(discussion_id: str) -> str:
    """The end of an id. Ids begin with the time, so their beginnings are alike."""
    return discussion_id[-8:]
