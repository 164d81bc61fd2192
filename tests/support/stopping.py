"""Stops the server at an exact step, so that a test can kill it there."""


def pausing_at(function):
    """A `setup` that holds the server for good when it calls this method of ours."""
    module, owner, name = f"codex_discussion_mcp.{function}".rsplit(".", 2)
    return (
        f"import asyncio, pathlib, {module} as module\n"
        "async def pause(*_, **__):\n"
        "    (pathlib.Path.home() / 'paused').touch()\n"
        "    await asyncio.sleep(600)\n"
        f"module.{owner}.{name} = pause"
    )
