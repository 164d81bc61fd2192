"""Works out the settings with which a thread is loaded, and checks that they can be used.

The settings combine the user's Codex config, the project's config, and the policy, which says what
Codex may read. They decide the thread's instructions, tools and sandbox.
"""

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

_READING_TOOLS_WARNING = (
    "Codex cannot run commands here, so it only reads through our tools: this server's own tools "
    "for reading and searching files."
)
_CANNOT_READ_WARNING = (
    "Codex reads no file in this discussion, because it used commands to read and can no longer "
    "run them. Start a new discussion, in which it can read without commands."
)


@dataclass(frozen=True)
class ThreadSettings:
    """Everything that decides how a thread runs. `SettingsChecker.inspect` creates it."""

    config: Config
    managed: Managed  # The requirements that an administrator has set for Codex.
    catalog: Catalog
    stamp: Stamp  # Detects changes to the project's own Codex config files.
    access: ReadAccess
    rules: ProjectRules  # The text of the project's AGENTS.md files.
    mode: Mode
    runs_commands: bool
    warnings: list[str]
    overrides: ThreadOverrides = field(default_factory=ThreadOverrides)
    pinned: PinnedPolicy | None = None  # The policy and rules as they were when a review began.
    commands: Commands | None = None  # None if the thread runs no commands.
    shell: str | None = None  # The name of the shell that runs those commands.
    # `ThreadLoader.load` sets the following fields.
    watch: SecretWatch | None = None
    git_wrapper: GitWrapper | None = None
    heredoc_folder: Path | None = None  # A writable folder for zsh's here-documents.

    @cached_property
    def instructions(self) -> str:
        """The thread's developer instructions, without the date."""
        parts = [self.config.developer_instructions, self.overrides.developer_instructions]
        parts.append(prompts.ROLE)
        if self.mode is Mode.TEXT_ONLY:
            parts.append(prompts.TEXT_ONLY)
        else:
            parts.append(prompts.PROJECT.format(project=_quoted(self.access.project)))
            parts += self._command_instructions()
            parts += self._folder_instructions()
        if self.rules.text:
            parts.append(prompts.PROJECT_RULES.format(text=self.rules.text))
        return "\n\n".join(part for part in parts if part)

    def _command_instructions(self) -> list[str]:
        if not self.runs_commands:
            return [prompts.READING_TOOLS if self.mode is Mode.TOOLS else prompts.TEXT_ONLY]
        parts = [prompts.COMMANDS.format(shell=self.shell, system=system().name)]
        is_review_or_judge = self.pinned or self.overrides.is_reviewer
        if not is_review_or_judge and not self.access.policy.line_switching_off("scratch"):
            parts.append(prompts.ASK_FOR_A_COPY)
        return parts

    def _folder_instructions(self) -> list[str]:
        parts = []
        if self.access.folders:
            folders = ", ".join(map(_quoted, self.access.folders))
            parts.append(prompts.FOLDERS.format(folders=folders))
        # In the scope "named", Codex can read a folder outside the project if the caller names it.
        if self.access.scope == "named" and not self.overrides.is_reviewer:
            parts.append(prompts.ASK_FOR_A_FOLDER)
        return parts

    def for_a_helper(self) -> Self:
        """Return these settings for a helper thread, which always gets `prompts.REVIEWER`."""
        return replace(self, overrides=replace(self.overrides, is_reviewer=True))

    @property
    def digest(self) -> str:
        """A hash of the instructions, which is stored with each turn to detect when they change."""
        return short_digest(self.instructions)[:16]

    async def isolation(
        self, codex: Codex, with_copy: Permissions | None, tools: Sequence[Json], marker: str
    ) -> Isolation:
        """Return the instructions, tools and sandbox to load the thread with.

        `with_copy` replaces the read-only permissions in a turn that has a scratch copy. `marker`
        goes into the environment of the thread's commands, so that their processes can be found.
        """
        permissions = None
        if self.runs_commands:
            permissions = self._permissions(codex, with_copy, marker)
        overrides = self.overrides
        if overrides.is_reviewer:
            overrides = replace(overrides, base_instructions=prompts.REVIEWER)
        # The date is kept out of `instructions`. Otherwise their digest would change every day,
        # and they would all be sent again.
        today = prompts.TODAY.format(date=date.today())
        is_text_only = self.mode is Mode.TEXT_ONLY
        web_search = not is_text_only and not self.access.policy.line_switching_off("web_search")
        reading_tools = reading.specifications() if self.mode is Mode.TOOLS else ()
        return Isolation(
            self.config,
            self.managed,
            self.mode,
            f"{self.instructions}\n\n{today}",
            overrides,
            permissions,
            web_search=web_search,
            tools=[*reading_tools, *tools],
            skills_off=await self._skills_off(codex),
        )

    async def _skills_off(self, codex: Codex) -> list[str]:
        """Return the paths of the Codex skills to disable in this thread."""
        if self.runs_commands:
            return self.pinned.skills_off if self.pinned else []
        # Disable every skill. Otherwise a `$name` in a message would send that skill's text.
        in_project = await asyncio.to_thread(project_skills, self.access)
        return [*await codex.skills(self.access.project), *in_project]

    def _permissions(self, codex: Codex, with_copy: Permissions | None, marker: str) -> Permissions:
        """Return the file access and the environment variables of the thread's commands."""
        if with_copy:
            permissions = with_copy
        else:
            filesystem = filesystem_of(self.access, codex.version)
            permissions = Permissions(filesystem, self.access.variables)
            folder = self.heredoc_folder
            if folder:
                filesystem = {**permissions.filesystem, str(folder): "write"}
                variables = {**permissions.variables, "TMPPREFIX": f"{folder}/zsh"}
                permissions = Permissions(filesystem, variables, folder)
        variables = {**permissions.variables, MARKER_VARIABLE: marker}
        permissions = replace(permissions, variables=variables)
        if self.git_wrapper:
            return self.git_wrapper.applied_to(permissions)
        return permissions


class SettingsChecker:
    """Checks the login, the config, the policy and the sandbox before a thread is loaded."""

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
        """Return the settings for a thread in `project`, or raise if no thread can run there.

        If `mode` is None, Codex reads with commands where they are allowed and work, and otherwise
        with the server's reading tools. `scratch` says that the turn needs a scratch copy.
        """
        codex = child.codex
        stamp = Stamp.of(project_settings_files(project))
        # Read the config before the login. A broken config would also look like being logged out.
        user_config = await codex.config()
        project_config = await codex.project_config(project, user_config)
        await codex.require_login()
        access = await self.access(codex, user_config, project, _pinned_lines_edit(pinned), folders)
        is_trusted = access.policy.trusts_project_config and mode is not Mode.TEXT_ONLY
        if pinned and pinned.distrusts_config:
            is_trusted = False
        config, warnings = config_in_project(
            user_config, project_config, access.may_send, is_trusted=is_trusted
        )
        managed = Managed(await codex.requirements(), config)
        catalog = Catalog(await codex.models(), with_users_models(config))
        warnings += [*managed.warnings(), *access.warnings]

        if scratch:
            if mode is Mode.TEXT_ONLY:
                raise invalid(
                    "A text-only discussion reads no file, so it cannot get a copy of the project. "
                    "Start a new discussion that is not text-only."
                )
            _require_copies(access)
        commands = None
        wants_commands = mode in (None, Mode.COMMANDS) and not access.policy.line_switching_off(
            "commands"
        )
        if scratch or wants_commands:
            try:
                commands = await self.open_gate(child, config, access)
            except DiscussionError as error:
                if scratch or error.code != "SANDBOX_UNAVAILABLE":
                    raise
                # Only a new thread can fall back on the reading tools. Codex cannot add tools to
                # an existing one.
                warnings.append(_CANNOT_READ_WARNING if mode else _READING_TOOLS_WARNING)
                warnings.append(error.message)
        elif mode is Mode.COMMANDS:
            warnings.append(_CANNOT_READ_WARNING)
        runs_commands = commands is not None
        if mode is None:
            mode = Mode.COMMANDS if runs_commands else Mode.TOOLS

        rules = _rules_for(config, access, mode, pinned)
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
        """Set the child up to run commands through the gate, which masks secrets in their output.

        Raise SANDBOX_UNAVAILABLE if a trial command fails.
        """
        managed = Managed(await child.codex.requirements(), config)
        permissions = Permissions(filesystem_of(access, child.codex.version), access.variables)
        trial = Isolation(config, managed, Mode.COMMANDS, "", ThreadOverrides(), permissions)
        return await self.commands.open_gate(child, access.project, trial)

    async def catalog(self, codex: Codex, project: Path | None) -> Catalog:
        """Return the models, with the default that a new discussion in `project` would get."""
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
        """Return what Codex may read in `project`, under the user's current config."""
        config = await codex.config()
        return await self.access(codex, config, project, _pinned_lines_edit(pinned), folders)

    async def is_current(self, codex: Codex, settings: ThreadSettings) -> bool:
        """Return whether a loaded thread's settings are unchanged, so it can take another turn."""
        project = settings.access.project
        folders = settings.access.folders
        if os.path.realpath(project) != str(project) or not project.is_dir():
            return False  # The project has been moved or removed.
        if not settings.stamp.is_unchanged():
            return False
        access = await self.access(
            codex, settings.config, project, _pinned_lines_edit(settings.pinned), folders
        )
        if access != settings.access:
            return False
        if settings.rules != _rules_for(settings.config, access, settings.mode, settings.pinned):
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
        """Return what Codex may read in `project`. `edit` can change the policy's lines first."""
        return await apply_policy(
            self._settings, self._shell, codex, config, project, edit, folders
        )

    async def require_scratch(self, codex: Codex, access: ReadAccess) -> None:
        """Raise unless the server can run its own commands in a scratch copy of the project."""
        _require_copies(access)
        require_own_sandbox(Managed(await codex.requirements(), await codex.config()))
        await self.commands.require_sandbox()


def _quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)


def _require_copies(access: ReadAccess) -> None:
    """Raise if the policy switches off scratch copies, or the commands that they need."""
    line = access.policy.line_switching_off("scratch")
    if line:
        raise invalid(f"Scratch copies are switched off by {line.source}.")
    line = access.policy.line_switching_off("commands")
    if line:
        message = f"Scratch copies need commands, which {line.source} switches off."
        raise DiscussionError("SANDBOX_UNAVAILABLE", message)


def _rules_for(
    config: Config, access: ReadAccess, mode: Mode, pinned: PinnedPolicy | None
) -> ProjectRules:
    """Return the AGENTS.md text for a thread: none if it is text-only, else pinned or on disk."""
    if mode is Mode.TEXT_ONLY:
        return ProjectRules()
    return ProjectRules(pinned.rules) if pinned else project_rules(config, access)


def _pinned_lines_edit(pinned: PinnedPolicy | None) -> PolicyEdit | None:
    """Return a function that adds the pinned policy's lines to those read from disk."""
    if not pinned:
        return None
    return lambda lines_on_disk: [*lines_on_disk, *pinned.lines]
