"""The questions that come before any call: the folder, the project's trust, and auto mode."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from anyio import to_thread

from tui.runtime.config.models import BUILT_IN_TOOLS, Config
from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions.patterns import names_tool
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.events import Noticed
from tui.runtime.protocol.questions import Choice, Question, confirm
from tui.runtime.sandbox.launch import Tier
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.util import dirs
from tui.runtime.util.errors import ConfigError, explain
from tui.runtime.workspace.workspace import Workspace, shorten_home

InstallSteps = Callable[[Config], str]
UNTRUSTED = (
    "This project's koda.toml or .koda/ is not trusted as it stands. Review it with `koda trust`, "
    "or pass --trust or --no-project-config."
)
UNREVIEWED = (
    "This project's settings appeared while a command ran, so --trust doesn't cover them. "
    "Review them with `koda trust`, or pass --no-project-config."
)
_GAPS_NOT_ACCEPTED = (
    "Auto mode is off, because this machine's sandbox has gaps that you have not accepted. "
    "Use /auto once in the console, or pass --yes."
)


async def check_folder(workspace: Workspace, bus: Bus) -> None:
    if not Path.home().resolve().is_relative_to(workspace.root):
        return
    question = Question(
        f"Work in {workspace.root}?",
        (Choice("y", "Yes, work here"), Choice("n", "No, quit")),
        note="The agent could read all of your home folder without asking.",
    )
    if not await confirm(bus.ask, question):
        raise ConfigError(
            f"{shorten_home(workspace.root)} would open all of your home folder to the agent. "
            "Start koda in a project's folder, or name one with -C."
        )


async def check_trust(store: ConfigStore, install_steps: InstallSteps, bus: Bus) -> None:
    if store.awaits_trust:
        await _ask_for_trust(store, install_steps, bus)
    for problem in filter(None, (store.answers.problem, *_idle_rules(store))):
        bus.emit(Noticed(problem, "warning"))


def _idle_rules(store: ConfigStore) -> Iterator[str]:
    """A misspelt deny rule forbids nothing, and the user would go on believing that it does."""
    tools = (*BUILT_IN_TOOLS, *(tool.name for tool in store.config.tools))
    for rule in store.deny:
        is_checkable = rule.source in store.files and not rule.tool.startswith("mcp__")
        if is_checkable and not any(names_tool(rule, tool) for tool in tools):
            yield (
                f"The deny rule {rule.text} in {shorten_home(rule.source)} names no tool here. "
                f"To forbid a command, write run_command({rule.text} *)."
            )


async def _ask_for_trust(store: ConfigStore, install_steps: InstallSteps, bus: Bus) -> None:
    shown = store.project
    if not bus.attended:
        if store.settings_await_trust:
            raise ConfigError(UNREVIEWED if store.options.trust else UNTRUSTED)
        bus.emit(
            Noticed("This project's commands, agents and skills wait for `koda trust`.", "warning")
        )
        return
    question = Question(
        "Trust this project's settings?",
        (Choice("y", "Yes, until they change"), Choice("n", "No, go on without them")),
        await to_thread.run_sync(shown.preview, install_steps),
        "toml",
        "A yes approves every command, hook, server, rule, grant and endpoint shown here.",
    )
    if not await confirm(bus.ask, question):
        bus.emit(Noticed("Going on without the project's settings. /reload asks again.", "warning"))
        return
    try:
        await to_thread.run_sync(store.trust, shown)
    except OSError as error:
        bus.emit(Noticed(f"Trusted for this run only. {explain(error)}", "warning"))


async def allows_auto(sandbox: Sandbox, bus: Bus) -> bool:
    """Auto mode relies on the sandbox, so the user has to accept a weaker tier's gaps once."""
    record = dirs.state_dir() / f"accepted-{sandbox.tier}-gaps"
    gaps = "\n".join(f"- {gap}" for gap in sandbox.gaps)
    if sandbox.tier == Tier.NONE:
        bus.emit(Noticed("There is no sandbox, so auto mode covers edits; commands still ask."))
    if sandbox.tier != Tier.LANDLOCK:
        return True
    with suppress(OSError):
        if set(gaps.splitlines()) <= set(record.read_text().splitlines()):
            return True
    question = Question(
        "Use auto mode with a partial sandbox?",
        (Choice("y", "Yes, I accept these gaps"), Choice("n", "No, keep asking")),
        gaps,
        note=sandbox.advice,
    )
    if not await confirm(bus.ask, question):
        if not bus.attended:
            bus.emit(Noticed(_GAPS_NOT_ACCEPTED, "warning"))
        return False
    with suppress(OSError):
        dirs.private(record.parent)
        record.write_text(gaps)
    return True
