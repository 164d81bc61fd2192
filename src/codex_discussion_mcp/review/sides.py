"""The two states between which a target's change lies."""

import re
from contextlib import suppress

from codex_discussion_mcp.errors import DiscussionError, invalid
from codex_discussion_mcp.git.command import Git, failure_of, git_failed
from codex_discussion_mcp.git.state import INDEX, WORKING_TREE
from codex_discussion_mcp.review.target import Target


class Sides:
    def __init__(self, git: Git, target: Target, warnings: list[str]) -> None:
        self._git = git
        self._target = target
        self._warnings = warnings

    async def find(self) -> tuple[str, str]:
        """The old side, a commit or the empty tree, and the new one, as `StateReader` names it."""
        git, target = self._git, self._target
        if target.commit:
            commit = await git.required_commit(target.commit)
            return await self._parent(commit), commit
        if target.range:
            if not (ends := re.fullmatch(r"(.*?)\.\.\.?(.*)", target.range)):
                raise invalid(f"range must be written A..B, not {target.range!r}.")
            first, last = [
                await git.required_commit(end.strip() or "HEAD") for end in ends.groups()
            ]
            return await self._fork_point(first, last), last
        # The stop hook gives this base where there was no commit yet.
        if target.base and target.base == await git.empty_tree():
            return target.base, WORKING_TREE
        if target.base:
            head = await git.required_commit("HEAD")
            fork_point = await self._fork_point(await git.required_commit(target.base), head)
            await self._note_stale_base(target.base, head, fork_point)
            return fork_point, WORKING_TREE
        return await self._head(), INDEX if target.staged else WORKING_TREE

    async def _head(self) -> str:
        if head := await self._git.commit("HEAD"):
            return head
        if (await self._git.run("rev-parse", "--verify", "--quiet", "HEAD")).status == 0:
            raise git_failed("HEAD names a commit that is missing. `git fsck` tells more.")
        return await self._git.empty_tree()

    async def _parent(self, commit: str) -> str:
        """A commit's first parent, from its header: git hides it at a shallow clone's edge."""
        header = (await self._git.output("cat-file", "commit", commit)).partition(b"\n\n")[0]
        if not (named := re.search(rb"^parent (\w+)", header, re.MULTILINE)):
            return await self._git.empty_tree()
        if parent := await self._git.commit(named[1].decode()):
            return parent
        raise git_failed("This clone lacks the commit's parent. Run `git fetch --deepen=1`.")

    async def _fork_point(self, base: str, head: str) -> str:
        done = await self._git.run("merge-base", base, head)
        if done.status == 0:
            return done.output.decode().strip()
        if done.status != 1 or done.errors:
            raise failure_of("merge-base", done)
        if b"true" in await self._git.output("rev-parse", "--is-shallow-repository"):
            raise git_failed("This clone is too shallow for that. Run `git fetch --unshallow`.")
        raise invalid("The two commits share no history. Name another base.")

    async def _note_stale_base(self, base: str, head: str, fork_point: str) -> None:
        with suppress(DiscussionError):  # It has no upstream.
            upstream = await self._git.required_commit(f"{base}@{{upstream}}")
            later = await self._fork_point(upstream, head)
            if later != fork_point == await self._fork_point(later, fork_point):
                self._warnings.append(
                    f"{base} is behind its upstream, so this review includes commits that are "
                    f"merged there. To leave them out, give the base {base}@{{upstream}}."
                )
