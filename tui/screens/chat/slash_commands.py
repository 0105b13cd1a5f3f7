"""Slash commands. Completion, the palette and /help all read this table.

A screen is imported only when it opens.
"""

from __future__ import annotations

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from tui.runtime.protocol import commands
from tui.runtime.protocol.events import PromptSubmitted
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.workspace.workspace import shorten_home
from tui.screens.slash import Chat, Slash
from tui.widgets.composer.draft import PromptDraft
from tui.widgets.themes import theme_name

if TYPE_CHECKING:
    from tui.api import Koda


def _help(chat: Chat, _: str) -> None:
    from tui.screens.views.help import HelpScreen

    chat.show(HelpScreen(chat.slash_commands(), chat.keys))


def _plan(chat: Chat, task: str) -> None:
    if not task or chat.mode != "plan":
        chat.toggle_mode("plan")
    if task:
        chat.prompt(task)


async def _export(chat: Chat, path: str) -> None:
    written = await chat.koda.export(chat.koda.workspace.resolve(path) if path else None)
    chat.notice(f"Saved the conversation as {shorten_home(written)}")


async def _copy(chat: Chat, which: str) -> None:
    if not which:
        if not (reply := chat.transcript.last_reply()):
            raise KodaError("There is no reply to copy yet.")
        return chat.app.copy_to_clipboard(reply)
    parsed = await asyncio.to_thread(chat.transcript.code_blocks)
    blocks = {str(n): code for n, code in enumerate(parsed, 1)}
    if not blocks:
        raise KodaError("No reply has a code block yet. /copy alone copies the last reply.")
    if (code := blocks.get(str(len(blocks)) if which.lower() == "code" else which)) is None:
        raise KodaError(f"Write /copy code for the last block, or a number up to {len(blocks)}.")
    return chat.app.copy_to_clipboard(code)


def _tools(chat: Chat, _: str) -> None:
    from tui.screens.views.tools import ToolsScreen

    chat.show(ToolsScreen(chat.koda, chat.keys))


def _model(chat: Chat, name: str) -> None:
    from tui.screens.views.model import ModelScreen

    if not name or "://" in name:
        chat.show(ModelScreen(chat.koda, chat.keys, name))
    elif fault := chat.koda.models.fault_of(name):
        raise KodaError(fault)
    else:
        chat.send(commands.SetModel(name))


def _mcp(chat: Chat, _: str) -> None:
    from tui.screens.views.mcp.servers import ServersScreen

    chat.show(ServersScreen(chat.koda, chat.keys))


def _sessions(chat: Chat, _: str) -> None:
    from tui.screens.views.sessions import SessionsScreen

    def resume(chosen: str | None) -> None:
        if chosen and chosen != chat.koda.session_id:
            chat.send(commands.OpenSession(chosen))

    chat.show(SessionsScreen(chat.koda), resume)


def _effort(chat: Chat, level: str) -> None:
    from tui.screens.views.effort import EffortScreen, set_effort

    if level:
        set_effort(chat.koda, level)
    else:
        chat.show(EffortScreen(chat.koda))


def _context(chat: Chat, _: str) -> None:
    from tui.screens.views.context import ContextScreen

    chat.show(ContextScreen(chat.koda))


def _diff(chat: Chat, _: str) -> None:
    from tui.screens.views.diff.screen import DiffScreen

    chat.show(DiffScreen(chat.koda, lambda text: chat.composer.put_back([PromptDraft(text)])))


async def _task(chat: Chat, prompt: str) -> None:
    def reopen(name: str | None) -> None:
        if name:
            chat.tabs.open_task(name)

    if prompt:
        await chat.tabs.start_task(prompt)
    else:
        from tui.screens.views.tasks import TasksScreen

        chat.show(TasksScreen(chat), reopen)


def _rewind(chat: Chat, _: str) -> None:
    from tui.screens.views.rewind import RewindScreen

    def rewind(command: commands.Rewind, prompt: PromptSubmitted) -> None:
        chat.send(command)
        if command.conversation:
            # A skill goes back as it was typed; a paste's chip would be only its label.
            typed = prompt.shown if prompt.shown.startswith("/") else prompt.text
            chat.composer.put_back([PromptDraft(typed)])

    if chat.busy:
        raise KodaError("koda is still working. Interrupt it first.")
    chat.show(RewindScreen(chat.koda.prompts(), chat.koda.changed_files(), rewind))


def _jobs(chat: Chat, _: str) -> None:
    from tui.screens.views.jobs import JobsScreen

    chat.show(JobsScreen(chat.koda.jobs))


def _permissions(chat: Chat, _: str) -> None:
    from tui.screens.views.permissions import PermissionsScreen

    chat.show(PermissionsScreen(chat.koda))


def _log(chat: Chat, _: str) -> None:
    from tui.screens.views.log import LogScreen

    chat.show(LogScreen())


def _skills(chat: Chat, _: str) -> None:
    from tui.screens.views.skills import SkillsScreen

    def insert(name: str | None) -> None:
        if name:
            chat.composer.put(f"/{name} {chat.composer.draft.entry.text}")

    taken = {command.name for command in COMMANDS}
    chat.show(SkillsScreen(chat.koda, taken), insert)


def _agent(chat: Chat, name: str) -> None:
    from tui.screens.views.skills import RolesScreen

    def take(chosen: str | None) -> None:
        if chosen:
            chat.send(commands.SetRole(chosen))

    if name:
        take(name)
    else:
        chat.show(RolesScreen(chat.koda), take)


async def _theme(chat: Chat, name: str) -> None:
    from tui.screens.views.help import ThemePicker

    async def keep(chosen: str | None) -> None:
        if chosen:
            chat.app.theme = theme_name(chosen)
            try:
                await chat.koda.save_settings(theme=chosen)
            except (KodaError, OSError) as error:
                chat.notice(explain(error), "error")

    if not name:
        chat.show(ThemePicker(chat.app), keep)
    elif theme_name(name.lower()) in chat.app.available_themes:
        await keep(name.lower())
    else:
        raise KodaError(f"There is no theme {name!r}. /theme alone lists them.")


COMMANDS = (
    Slash("help", "List the commands and keys", _help),
    Slash("plan", "Toggle plan mode: read, and change nothing", _plan, "[task]"),
    Slash(
        "auto",
        "Toggle auto mode: what /undo covers runs unasked",
        lambda c, _: c.toggle_mode("auto"),
    ),
    Slash("new", "Start a new conversation", lambda c, _: c.send(commands.OpenSession())),
    Slash(
        "compact",
        "Summarise the conversation to free context",
        lambda c, focus: c.send(commands.Compact(focus)),
        "[focus]",
    ),
    Slash(
        "undo", "Take back the last turn's changes to files", lambda c, _: c.send(commands.Undo())
    ),
    Slash("redo", "Bring back what /undo took", lambda c, _: c.send(commands.Redo())),
    Slash("copy", "Copy the last reply, or one of its code blocks", _copy, "[code|N]"),
    Slash("export", "Save the conversation as Markdown", _export, "[file]"),
    Slash("tools", "List the tools and who gets them; try your own", _tools),
    Slash("model", "List the models, or switch to one", _model, "[name]"),
    Slash("effort", "Set how hard the model thinks", _effort, "[level]"),
    Slash("mcp", "Manage MCP servers and their grants", _mcp),
    Slash("sessions", "Search, resume or delete earlier conversations", _sessions),
    Slash(
        "fork",
        "Go on in a copy of this conversation",
        lambda c, t: c.send(commands.Fork(t)),
        "[name]",
    ),
    Slash("rename", "Name this conversation", lambda c, t: c.send(commands.Rename(t)), "[name]"),
    Slash("context", "Show what fills the model's window", _context),
    Slash("diff", "Review the changes: drop, comment, or merge a task", _diff),
    Slash("task", "Work in a side copy, in a new tab; alone, list the tasks", _task, "[prompt]"),
    Slash("rewind", "Go back to an earlier prompt", _rewind),
    Slash("permissions", "List and revoke rules, approvals and grants", _permissions),
    Slash("jobs", "Watch or stop background commands", _jobs),
    Slash("log", "List every connection, allowed or refused", _log),
    Slash("skills", "List the commands and skills", _skills),
    Slash("agent", "List the roles, or switch to one", _agent, "[name]"),
    Slash("theme", "Choose the colours", _theme, "[name]"),
    Slash("reload", "Read koda.toml again", lambda c, _: c.send(commands.Reload())),
    Slash("quit", "Leave koda", lambda c, _: c.quit()),
)
# What other agents call them. These are understood, and not listed.
ALIASES = {"exit": "quit", "clear": "new", "resume": "sessions", "models": "model", "tasks": "task"}


def _send_as_typed(name: str, chat: Chat, arguments: str) -> None:
    chat.prompt(f"/{name} {arguments}".strip())


def skill_commands(koda: Koda) -> list[Slash]:
    """The commands, skills and MCP prompts, which the runtime expands."""
    taken = {command.name for command in COMMANDS}
    named = {each.typed_name(taken): each for each in koda.commands() if each.for_user}
    return [
        Slash(name, each.description, partial(_send_as_typed, name), each.hint)
        for name, each in named.items()
    ]
