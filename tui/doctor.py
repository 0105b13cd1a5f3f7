"""The checks behind `koda doctor`: what works, what doesn't, and how to mend it."""

import locale
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import anyio

from tui.runtime.agent.stream import StreamEmitter
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.messages import UserMessage
from tui.runtime.protocol.options import Options
from tui.runtime.providers.base import Request
from tui.runtime.providers.selection import ModelChoice
from tui.runtime.sandbox.launch import Tier
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.util import dirs
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.workspace.workspace import Workspace, shorten_home
from tui.tools.instructions.library import Library

MODEL_PATIENCE_S = 60


@dataclass(frozen=True)
class Finding:
    state: Literal["ok", "warn", "FAIL"]
    topic: str
    text: str


async def findings(options: Options) -> AsyncIterator[Finding]:
    workspace = Workspace(options.folder.resolve())
    yield await _sandbox(workspace, options)
    try:
        store = ConfigStore(workspace, options)
    except (KodaError, OSError) as error:
        yield Finding("FAIL", "config", explain(error))
    else:
        for finding in _config(store):
            yield finding
        yield await _model(store)
    for finding in (*_storage(), *_terminal()):
        yield finding
    if not shutil.which("rg"):
        yield Finding("warn", "search", "Install ripgrep (rg): search is slower without it.")


async def _sandbox(workspace: Workspace, options: Options) -> Finding:
    sandbox = Sandbox(workspace, enabled=not options.no_sandbox)
    try:
        await sandbox.detect()
    finally:
        await sandbox.aclose()
    if sandbox.tier == Tier.NONE:
        return Finding("FAIL", "sandbox", f"none, so every command asks.\n{sandbox.advice}")
    lines = (sandbox.tier, *(f"gap: {gap}" for gap in sandbox.gaps), sandbox.advice)
    return Finding("warn" if sandbox.advice else "ok", "sandbox", "\n".join(lines))


def _config(store: ConfigStore) -> Iterator[Finding]:
    files = [store.user_file, *([store.project_file] if store.project_trusted else [])]
    in_force = ", ".join(shorten_home(path) for path in files if path.is_file())
    yield Finding("ok", "config", in_force or "no koda.toml; the defaults apply")
    if store.awaits_trust:
        yield Finding("warn", "config", "The project's settings are not in use. Run koda trust.")
    for problem in Library(store, Bus(None, attended=False)).check():
        yield Finding("warn", "config", problem)
    servers = {server.name for server in store.config.mcp_server}
    for grant in store.config.grant:
        if grant.server not in servers:
            text = f"A grant names {grant.server}, which is no server. See koda mcp list."
            yield Finding("warn", "config", text)


async def _model(store: ConfigStore) -> Finding:
    models = ModelChoice(store, Bus(None, attended=False).ask)
    try:
        provider = models.current(None)
        if provider is None:
            found = await models.discover()
            return Finding("warn", "model", f"None is chosen yet; {found} is there. Run koda.")
        with anyio.fail_after(MODEL_PATIENCE_S):
            request = Request("Say OK.", [UserMessage("Say OK.")], max_output_tokens=32)
            await provider.complete(request, StreamEmitter(lambda _: None, "doctor"))
            window = await provider.context_window()
    except TimeoutError:
        return Finding("FAIL", "model", f"No answer in {MODEL_PATIENCE_S} s. Check its server.")
    except KodaError as error:
        return Finding("FAIL", "model", str(error))
    finally:
        await models.close_unused(None)
    answers = Finding("ok", "model", f"{provider.model} answers")
    if window is None:
        text = f"{answers.text}, but doesn't tell its context size. Set context_window."
        return replace(answers, state="warn", text=text)
    return replace(answers, text=f"{answers.text}, with a context of {window:,} tokens")


def _storage() -> Iterator[Finding]:
    faults = []
    for folder in dirs.own_dirs():
        try:
            with tempfile.TemporaryFile(dir=dirs.private(folder), buffering=0) as probe:
                probe.write(b"probe")
        except OSError as error:
            faults.append(f"Can't write to {shorten_home(folder)}: {error.strerror}.")
    if faults:
        advice = "Free some space, or point the XDG_*_HOME variables at folders that you can write."
        yield Finding("FAIL", "storage", "\n".join([*faults, advice]))
    else:
        yield Finding("ok", "storage", f"sessions are saved in {shorten_home(dirs.data_dir())}")


def _terminal() -> Iterator[Finding]:
    term, size = os.environ.get("TERM", ""), shutil.get_terminal_size()
    faults = []
    if not sys.stdout.isatty():
        faults.append("This is not a terminal, so only koda -p works here.")
    elif size.columns < 80 or size.lines < 24:
        faults.append(f"It is {size.columns}×{size.lines}. koda is best at 80×24 or more.")
    if term in ("", "dumb"):
        faults.append("TERM names no capable terminal. Set TERM=xterm-256color.")
    if "utf" not in locale.getpreferredencoding().lower():
        faults.append("The locale is not UTF-8. Set LANG=C.UTF-8.")
    for fault in faults:
        yield Finding("warn", "terminal", fault)
    if not faults:
        yield Finding("ok", "terminal", f"{term}, {size.columns}×{size.lines}")
