"""What the user's Codex offers in one project, and what must be kept from it there."""

import asyncio
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Self

from codex_discussion_mcp import MARKER_VARIABLE
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.config import Config, Managed
from codex_discussion_mcp.codex.home import project_settings_files
from codex_discussion_mcp.codex.isolation import Isolation, Permissions, require_own_sandbox
from codex_discussion_mcp.codex.launch import Launch
from codex_discussion_mcp.codex.values import Mode, ThreadOverrides
from codex_discussion_mcp.discussion import prompts
from codex_discussion_mcp.discussion.commands import CommandChecker, Commands
from codex_discussion_mcp.discussion.turn.selection import Catalog
from codex_discussion_mcp.privacy import reading
from codex_discussion_mcp.privacy.apply import apply_policy
from codex_discussion_mcp.privacy.environment import LoginShell
from codex_discussion_mcp.privacy.git_wrapper import GitWrapper
from codex_discussion_mcp.privacy.policy import PolicyEdit, with_users_models
from codex_discussion_mcp.privacy.profile import filesystem_of
from codex_discussion_mcp.privacy.project import config_in_project, with_allowed_keys
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.privacy.rules import PinnedPolicy, ProjectRules, project_rules
from codex_discussion_mcp.privacy.skills import project_skills
from codex_discussion_mcp.privacy.watch import SecretWatch
from codex_discussion_mcp.supervisor.child import Child
from codex_discussion_mcp.util.errors import DiscussionError, invalid
from codex_discussion_mcp.util.files import short_digest
from codex_discussion_mcp.util.paths import Stamp
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.system import system
from codex_discussion_mcp.util.wire import Json

_READS_THROUGH_TOOLS = "Codex reads through our tools and runs nothing."
_NO_TOOLS = (
    "Commands are off, and a discussion that began with them cannot get our reading tools. Codex "
    "reads no file here: start a new discussion."
)


@dataclass(frozen=True)
class ThreadSettings:
    config: Config
    managed: Managed
    catalog: Catalog
    stamp: Stamp  # Of the project's own Codex config.
    access: ReadAccess
    rules: ProjectRules
    mode: Mode
    runs_commands: bool
    warnings: list[str]
    overrides: ThreadOverrides = field(default_factory=ThreadOverrides)
    pinned: PinnedPolicy | None = None
    commands: Commands | None = None  # Set if the thread runs any.
    shell: str | None = None  # The name of the shell that runs those commands.
    # Set once the thread is loaded
    watch: SecretWatch | None = None
    git_wrapper: GitWrapper | None = None
    heredoc_folder: Path | None = None

    @cached_property
    def instructions(self) -> str:
        parts = [self.config.developer_instructions, self.overrides.developer_instructions]
        parts.append(prompts.ROLE)
        if self.mode is Mode.TEXT_ONLY:
            parts.append(prompts.TEXT_ONLY)
        else:
            parts.append(prompts.PROJECT.format(project=_quoted(self.access.project)))
            parts += self._about_commands()
            parts += self._about_folders()
        if self.rules.text:
            parts.append(prompts.PROJECT_RULES.format(text=self.rules.text))
        return "\n\n".join(filter(None, parts))

    def _about_commands(self) -> list[str]:
        if not self.runs_commands:
            return [prompts.READING_TOOLS if self.mode is Mode.TOOLS else prompts.TEXT_ONLY]
        parts = [prompts.COMMANDS.format(shell=self.shell, system=system().name)]
        may_have_a_copy = not (self.pinned or self.access.policy.narrowed("scratch"))
        if may_have_a_copy and not self.overrides.is_reviewer:
            parts.append(prompts.ASK_FOR_A_COPY)
        return parts

    def _about_folders(self) -> list[str]:
        parts = []
        if self.access.folders:
            folders = ", ".join(map(_quoted, self.access.folders))
            parts.append(prompts.FOLDERS.format(folders=folders))
        if self.access.scope == "named" and not self.overrides.is_reviewer:
            parts.append(prompts.ASK_FOR_A_FOLDER)
        return parts

    def for_a_helper(self) -> Self:
        """These settings with a reviewer's short opening, whatever the discussion itself has."""
        return replace(self, overrides=replace(self.overrides, is_reviewer=True))

    @property
    def digest(self) -> str:
        """A hash of the instructions. It is stored with each turn, to tell when they change."""
        return short_digest(self.instructions)[:16]

    async def isolation(
        self, codex: Codex, with_copy: Permissions | None, tools: Sequence[Json], marker: str
    ) -> Isolation:
        access, runs = self.access, self.runs_commands
        permissions = self._permissions(codex, with_copy, marker) if runs else None
        overrides = self.overrides
        if overrides.is_reviewer:
            overrides = replace(overrides, base_instructions=prompts.REVIEWER)
        # The date is no part of the digest, or each new day would send all instructions again.
        today = prompts.TODAY.format(date=date.today())
        return Isolation(
            self.config,
            self.managed,
            self.mode,
            f"{self.instructions}\n\n{today}",
            overrides,
            permissions,
            web_search=self.mode is not Mode.TEXT_ONLY and not access.policy.narrowed("web_search"),
            tools=[*(reading.specifications() if self.mode is Mode.TOOLS else ()), *tools],
            skills_off=await self._skills_off(codex),
        )

    async def _skills_off(self, codex: Codex) -> list[str]:
        if self.runs_commands:
            return self.pinned.skills_off if self.pinned else []
        # A `$name` in a message would send that skill's text.
        in_project = await asyncio.to_thread(project_skills, self.access)
        return [*await codex.skills(self.access.project), *in_project]

    def _permissions(self, codex: Codex, with_copy: Permissions | None, marker: str) -> Permissions:
        access = self.access
        permissions = with_copy or Permissions(
            filesystem_of(access, codex.version), access.variables
        )
        folder = self.heredoc_folder
        if folder and not with_copy:
            filesystem = {**permissions.filesystem, str(folder): "write"}
            permissions = Permissions(
                filesystem, {**permissions.variables, "TMPPREFIX": f"{folder}/zsh"}, folder
            )
        permissions = replace(
            permissions, variables={**permissions.variables, MARKER_VARIABLE: marker}
        )
        return self.git_wrapper.applied_to(permissions) if self.git_wrapper else permissions


class SettingsChecker:
    """Refuses whatever can be refused before a thread exists."""

    def __init__(self, settings: Settings, launch: Launch) -> None:
        self.launch = launch
        self._settings = settings
        self._shell = LoginShell()
        self.commands = CommandChecker(launch)

    async def inspect(
        self,
        child: Child,
        project: Path,
        mode: Mode | None,
        scratch: bool,
        pinned: PinnedPolicy | None,
        folders: Sequence[Path],
    ) -> ThreadSettings:
        """Checks the set-up for a thread. With no `mode`, it picks the best that is allowed."""
        codex = child.codex
        stamp = Stamp.of(project_settings_files(project))
        user_config = await codex.config()  # First: a broken config also looks logged out.
        in_project = await codex.project_config(project, user_config)
        await codex.require_login()
        access = await self.access(codex, user_config, project, _adding(pinned), folders)
        is_trusted = access.policy.trusts_project_config and mode is not Mode.TEXT_ONLY
        if pinned and pinned.distrusts_config:
            is_trusted = False
        config, warnings = config_in_project(
            user_config, in_project, access.may_send, is_trusted=is_trusted
        )
        managed = Managed(await codex.requirements(), config)
        catalog = Catalog(await codex.models(), with_users_models(config))
        warnings += [*managed.warnings(), *access.warnings]
        if scratch:
            if mode is Mode.TEXT_ONLY:
                raise invalid("A text-only discussion reads no file, so it can have no copy.")
            _require_copies(access)
        commands = None
        if scratch or (mode in (None, Mode.COMMANDS) and not access.policy.narrowed("commands")):
            try:
                commands = await self.open_gate(child, config, access)
            except DiscussionError as error:
                if scratch or error.code != "SANDBOX_UNAVAILABLE":
                    raise
                warnings += [_NO_TOOLS if mode else _READS_THROUGH_TOOLS, error.message]
        elif mode is Mode.COMMANDS:
            warnings.append(_NO_TOOLS)
        runs_commands = commands is not None
        mode = mode or (Mode.COMMANDS if runs_commands else Mode.TOOLS)
        rules = _rules(config, access, mode, pinned)
        warnings += rules.warnings
        return ThreadSettings(
            config,
            managed,
            catalog,
            stamp,
            access,
            rules,
            mode,
            runs_commands,
            warnings,
            pinned=pinned,
            commands=commands,
            shell=codex.shell,
        )

    async def open_gate(self, child: Child, config: Config, access: ReadAccess) -> Commands:
        """Raises SANDBOX_UNAVAILABLE unless a command runs under this policy."""
        managed = Managed(await child.codex.requirements(), config)
        permissions = Permissions(filesystem_of(access, child.codex.version), access.variables)
        trial = Isolation(config, managed, Mode.COMMANDS, "", ThreadOverrides(), permissions)
        return await self.commands.open_gate(child, access.project, trial)

    async def catalog(self, codex: Codex, project: Path | None) -> Catalog:
        """The models, with the default that a new discussion in `project` would get."""
        config = await codex.config()
        if project:
            config = with_allowed_keys(config, await codex.project_config(project, config))
        return Catalog(await codex.models(), with_users_models(config))

    async def access_now(
        self,
        codex: Codex,
        project: Path,
        pinned: PinnedPolicy | None = None,
        folders: Sequence[Path] = (),
    ) -> ReadAccess:
        return await self.access(codex, await codex.config(), project, _adding(pinned), folders)

    async def is_current(self, codex: Codex, settings: ThreadSettings) -> bool:
        """Whether a loaded thread can take another turn."""
        project, folders = settings.access.project, settings.access.folders
        if not (os.path.realpath(project) == str(project) and project.is_dir()):
            return False
        if not settings.stamp.holds():
            return False
        access = await self.access(
            codex, settings.config, project, _adding(settings.pinned), folders
        )
        if access != settings.access:
            return False
        if settings.rules != _rules(settings.config, access, settings.mode, settings.pinned):
            return False
        return not settings.git_wrapper or settings.git_wrapper.is_intact()

    async def access(
        self,
        codex: Codex,
        config: Config,
        project: Path,
        edit: PolicyEdit | None = None,
        folders: Sequence[Path] = (),
    ) -> ReadAccess:
        return await apply_policy(
            self._settings, self._shell, codex, config, project, edit, folders
        )

    async def require_scratch(self, codex: Codex, access: ReadAccess) -> None:
        """Raises unless the server can run commands of its own in a copy."""
        _require_copies(access)
        require_own_sandbox(Managed(await codex.requirements(), await codex.config()))
        await self.commands.require_sandbox()


def _quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)


def _require_copies(access: ReadAccess) -> None:
    line = access.policy.narrowed("scratch")
    if line:
        raise invalid(f"Scratch copies are switched off by {line.source}.")
    line = access.policy.narrowed("commands")
    if line:
        message = f"Scratch copies need commands, which {line.source} switches off."
        raise DiscussionError("SANDBOX_UNAVAILABLE", message)


def _rules(
    config: Config, access: ReadAccess, mode: Mode, pinned: PinnedPolicy | None
) -> ProjectRules:
    if mode is Mode.TEXT_ONLY:
        return ProjectRules()
    return ProjectRules(pinned.rules) if pinned else project_rules(config, access)


def _adding(pinned: PinnedPolicy | None) -> PolicyEdit | None:
    return (lambda on_disk: [*on_disk, *pinned.lines]) if pinned else None
