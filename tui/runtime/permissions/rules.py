"""The rules of what runs unasked, what asks, and what a yes covers."""

import json
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tui.runtime.permissions.state import SessionState
from tui.runtime.protocol.agents import Agent, Mode
from tui.runtime.protocol.effects import (
    CallsServer,
    Effect,
    ReachesHost,
    ReadsPath,
    RunsCommand,
    WritesFile,
)
from tui.runtime.protocol.policy import Policy
from tui.runtime.protocol.results import GrantLine
from tui.runtime.util import dirs, network_log
from tui.runtime.util.naming import quoted, some
from tui.runtime.workspace.secret_files import is_secret
from tui.runtime.workspace.workspace import shorten_home


@dataclass(frozen=True)
class Approval:
    """A verdict of "ask"."""

    title: str
    preview: str
    syntax: Literal["text", "bash", "diff", "json"] = "text"
    note: str = ""
    always: str = ""  # in words, the rule that "always" adds; empty if there is no such answer
    rules: tuple[Hashable, ...] = ()
    save: str = ""  # in words, the answer that also adds `grants` to koda.toml
    grants: tuple[GrantLine, ...] = ()
    by_yes: bool = False  # --yes answers it


class ApprovalRules:
    """`judge` returns None for "run". It changes nothing, and but for a read it may block."""

    def __init__(self, state: SessionState) -> None:
        self._state = state
        self._store = state.store
        self._workspace = state.workspace
        self._own_dirs = tuple(f"{folder.resolve()}/" for folder in dirs.own_dirs())
        self._rules: frozenset[Hashable] = frozenset()  # the "always" answers of this session

    def allow(self, rules: Iterable[Hashable]) -> None:
        self._rules = self._rules.union(rules)

    def forget(self) -> None:
        self._rules = frozenset()

    def judge(self, effect: Effect, agent: Agent) -> Approval | None:
        """Raises Refusal for what no answer could allow."""
        mode = self._state.mode
        match effect:
            case ReadsPath():
                return self._read(effect)
            case WritesFile():
                return self._write(effect, mode)
            case RunsCommand():
                return self._command(effect, mode)
            case CallsServer():
                return self._server(effect, agent)
            case ReachesHost():
                return self._host(effect)

    def _is_kodas_own(self, path: Path) -> bool:
        return f"{path}/".startswith(self._own_dirs)

    def _read(self, effect: ReadsPath) -> Approval | None:
        path = effect.path
        if path.parent == self._state.saved_results or ("read", path) in self._rules:
            return None
        if effect.secret or is_secret(path) or self._is_kodas_own(path):
            shown = self._workspace.show(path)
            note = "It may hold secrets, and the model would see them."
            return Approval("Read a secret file?", shown, "text", note, shown, (("read", path),))
        if self._workspace.contains(path) or any(
            ("under", p) in self._rules for p in (path, *path.parents)
        ):
            return None
        shown, folder = self._workspace.show(path), path if path.is_dir() else path.parent
        if Path.home().resolve().is_relative_to(folder):  # far too much for one key
            always, rule = shown, ("read", path)
        else:
            always, rule = f"reads in {shorten_home(folder)}", ("under", folder)
        return Approval("Read outside the workspace?", shown, always=always, rules=(rule,))

    def _write(self, effect: WritesFile, mode: Mode) -> Approval | None:
        from tui.runtime.sandbox.view.secret_index import linked_secrets, steers_git

        path = effect.path
        title = f"{'Edit' if path.exists() else 'Create'} {self._workspace.show(path)}?"
        if (
            self._workspace.is_protected(path)
            or self._is_kodas_own(path)
            or steers_git(self._workspace, path)
        ):
            note = "This file decides what koda or git may run, so every change to it asks."
        elif not self._workspace.contains(path):
            note = "This file is outside the workspace."
        elif is_secret(path) or path in linked_secrets(self._workspace):
            note = "This is a secret file."
        elif mode == "auto" or "edits" in self._rules:
            return None
        else:
            always = "edits in the workspace"
            return Approval(title, effect.diff, "diff", "", always, ("edits",), by_yes=True)
        return Approval(title, effect.diff, "diff", note)

    def _command(self, effect: RunsCommand, mode: Mode) -> Approval | None:
        policy, tool = effect.policy, effect.custom_tool
        no_sandbox = self._store.options.no_sandbox
        if effect.access == "full":
            title = "Run outside the sandbox?"
            return Approval(title, effect.command, "bash", _reach(None), by_yes=no_sandbox)
        if effect.access == "read" and (tool or policy is not None):
            return None
        if mode == "auto" and _undo_covers(effect):
            return self._beyond_undo(effect)
        rules: tuple[Hashable, ...]
        if tool:
            # The whole declaration, so that the answer ends when the tool is changed.
            rules = tuple(entry for entry in self._store.config.tools if entry.name == tool)
            always, covered = f"the {tool} tool", any(rule in self._rules for rule in rules)
        else:
            from tui.runtime.bash import prefixes as shell

            sandboxed = policy is not None
            given = [
                r[2] for r in self._rules if isinstance(r, tuple) and r[:2] == ("run", sandboxed)
            ]
            proposed = shell.propose(effect.command)
            rules = tuple(("run", sandboxed, rule) for rule in proposed)
            always, covered = ", ".join(map(str, proposed)), shell.covered(effect.command, given)
        if covered:
            return None
        secrets = ", ".join(Path(line.value).name for line in effect.unmask)
        return Approval(
            f"Run {tool or 'this command'}?",
            effect.command,
            "bash",
            _reach(policy, "the workspace and .git" if effect.writes_git else "the workspace"),
            always,
            rules,
            save=secrets and f"Yes, and let it read {secrets} from now on",
            grants=effect.unmask,
            by_yes=policy is not None or no_sandbox,
        )

    def _beyond_undo(self, effect: RunsCommand) -> Approval | None:
        rules = tuple(("uncovered", path) for path in effect.uncovered)
        if self._rules.issuperset(rules):
            return None
        paths = some([quoted(path) for path in effect.uncovered])
        note = f"Auto mode asks because undo could not bring back {paths}."
        always = "run though undo doesn't cover that"
        return Approval(
            "Run this command?", effect.command, "bash", note, always, rules, by_yes=True
        )

    def _server(self, effect: CallsServer, agent: Agent) -> Approval | None:
        from tui.runtime.permissions.mcp_arguments import check_arguments

        check_arguments(effect, agent.role.name)
        policy, rule = effect.policy, ("mcp", effect.server, effect.tool, effect.policy)
        harmless = effect.sandboxed and not policy.write_paths and not policy.network_hosts
        if effect.read_only or harmless or rule in self._rules:
            return None
        remote = any(s.url for s in self._store.config.mcp_server if s.name == effect.server)
        if remote:
            note = "This server runs elsewhere: no sandbox holds it."
        else:
            note = _reach(policy if effect.sandboxed else None)
        return Approval(
            f"Call {effect.tool} on {effect.server}?",
            json.dumps(effect.arguments, indent=2, ensure_ascii=False),
            "json",
            note,
            f"{effect.tool} on {effect.server}",
            (rule,),
            by_yes=effect.sandboxed or remote or self._store.options.no_sandbox,
        )

    def _host(self, effect: ReachesHost) -> Approval | None:
        line, target = effect.grant, network_log.address(effect.host, effect.port)
        rule = ("host", line.table, line.name, target)
        web = Policy(network_hosts=self._store.config.web.network_hosts)
        if rule in self._rules or (
            line.table == "web" and web.allows_host(effect.host, effect.port)
        ):
            return None
        return Approval(
            f"Connect to {target}?",
            effect.detail or target,
            note="This host is not granted yet.",
            always=target,
            rules=(rule,),
            save=f"Yes, and save {line}",
            grants=(line,),
        )


def _undo_covers(effect: RunsCommand) -> bool:
    policy = effect.policy
    if policy is None or effect.custom_tool or effect.writes_git:
        return False
    return not policy.write_paths and not policy.reaches_local_service


def _reach(policy: Policy | None, workspace: str = "") -> str:
    if policy is None:
        return "No sandbox: it can do all that you can."
    writes = ", ".join(filter(None, (workspace, *map(shorten_home, policy.write_paths))))
    hosts = ", ".join(policy.network_hosts)
    reaches = f"can reach {hosts}" if hosts else "has no network granted"
    return f"Sandboxed: it can change {writes or 'no files'}, and {reaches}."
