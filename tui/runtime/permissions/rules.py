"""Decides what runs unasked, what asks, and what an answer of "always" covers."""

import hashlib
import json
import re
from dataclasses import replace
from pathlib import Path

from tui.runtime.config.saved import Rule
from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions.approvals import Approval, Option
from tui.runtime.permissions.deny import DenyRules
from tui.runtime.permissions.patterns import names_host, names_whole_tool
from tui.runtime.permissions.rules_files import FileRules
from tui.runtime.permissions.state import SessionState
from tui.runtime.protocol.agents import Agent
from tui.runtime.protocol.effects import (
    CallsServer,
    ChangesGitSettings,
    Effect,
    InstallReachesHost,
    OpensSecrets,
    ReachesHost,
    ReadsPath,
    RunsCommand,
    StartsServer,
    UsesGitKey,
    WritesFile,
    WritesFiles,
    written_files,
)
from tui.runtime.protocol.policy import Policy, split_host
from tui.runtime.protocol.questions import NO, YES, Choice
from tui.runtime.protocol.results import GrantLine
from tui.runtime.protocol.tool import Refusal
from tui.runtime.sandbox.network.registries import registry_of
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.util import network_log
from tui.runtime.util.naming import quoted, some
from tui.runtime.workspace.workspace import shorten_home

UNSANDBOXED = "no sandbox"  # the terms of a command rule that was given outside the sandbox
_GIT_KEY_USES = {
    "sign": "sign with the key",
    "push": "push to",
    "fetch": "fetch from",
    "login": "use your stored login for",
}


class ApprovalRules:
    def __init__(self, store: ConfigStore, sandbox: Sandbox, state: SessionState) -> None:
        self._state = state
        self._store = store
        self._answers = store.answers
        self._workspace = store.workspace
        self._deny = DenyRules(store)
        self.files = FileRules(store, sandbox, state)

    @property
    def deny(self) -> DenyRules:
        if self._deny.patterns != self._store.deny:
            self._deny = DenyRules(self._store)
        return self._deny

    def forget(self) -> None:
        """Drops the answers that were given for the session."""
        self._answers.session = frozenset()

    def judge(self, effect: Effect, agent: Agent) -> Approval | None:
        """Returns None to run it unasked, and raises Refusal if no answer could allow it.

        It changes nothing. It may block, unless the effect is a read.
        """
        self.deny.check(effect)
        match effect:
            case ReadsPath():
                return self.files.read(effect)
            case WritesFile() | WritesFiles():
                return self.files.write(written_files(effect))
            case RunsCommand():
                return self._command(effect)
            case OpensSecrets():
                return self._secrets(effect)
            case ChangesGitSettings():
                title = "Keep this change to git's settings?"
                note = "Git's hooks and config can run programs later, outside the sandbox."
                keep, revert = Choice(YES.key, "Yes, keep it"), Choice(NO.key, "No, revert it")
                options = (Option(keep), Option(revert))
                return Approval(title, effect.diff, "diff", note, options=options)
            case UsesGitKey():
                return self._git_key(effect)
            case CallsServer():
                return self._server(effect, agent)
            case ReachesHost():
                return self._host(effect)

    # Commands

    def _command(self, effect: RunsCommand) -> Approval | None:
        policy, tool = effect.policy, effect.custom_tool
        no_sandbox = self._store.options.no_sandbox
        if effect.access == "full":
            title = "Run outside the sandbox?"
            return Approval(title, effect.command, "bash", _reach(None), by_yes=no_sandbox)
        if effect.access == "read" and (tool or policy is not None):
            return None
        if self._state.mode == "auto" and self._undo_covers(effect):
            return self._beyond_undo(effect)
        if names_whole_tool(self._store.allow, tool or "run_command"):
            return None
        always, rules = self._tool_rule(tool) if tool else self._command_rules(effect)
        if not rules:
            return None
        return Approval(
            f"Run {tool or 'this command'}?",
            effect.command,
            "bash",
            _reach(policy, "the workspace and .git" if effect.writes_git else "the workspace"),
            always,
            rules,
            by_yes=policy is not None or no_sandbox,
        )

    def _tool_rule(self, name: str) -> tuple[str, tuple[Rule, ...]]:
        """The answer ends when the tool's definition changes."""
        entries = (entry for entry in self._store.declared.tools if entry.name == name)
        rule = Rule("tool", name, _digest([entry.model_dump() for entry in entries]))
        return f"the {name} tool", () if rule in self._answers else (rule,)

    def _command_rules(self, effect: RunsCommand) -> tuple[str, tuple[Rule, ...]]:
        """What "always" would add, in words and as rules. No rules means that it is covered."""
        from tui.runtime.bash import prefixes

        terms = UNSANDBOXED if effect.policy is None else ""
        answers = self._answers.session | self._answers.project
        given = {(rule.subject, rule.kind) for rule in answers if rule.terms == terms}
        allowed = [p.argument for p in self._store.allow if p.tool == "run_command" and p.argument]
        if prefixes.covered(effect.command, given, allowed, sandboxed=not terms):
            return "", ()
        proposed = prefixes.propose(effect.command)
        return ", ".join(map(str, proposed)), tuple(Rule(r.kind, r.text, terms) for r in proposed)

    def _undo_covers(self, effect: RunsCommand) -> bool:
        policy = effect.policy
        if policy is None or effect.custom_tool or effect.writes_git:
            return False
        if policy.reaches_local_service:
            hosts = (entry for entry in policy.network_hosts if not self._is_registry(entry))
            policy = replace(policy, network_hosts=tuple(hosts))
        if policy.write_paths:
            from tui.runtime.sandbox.view.tool_folders import holds_only_packages

            if not all(map(holds_only_packages, policy.write_paths)):
                return False
        return not policy.reaches_local_service

    def _is_registry(self, entry: str) -> bool:
        """A package registry on this machine is not a service whose data a command could lose."""
        is_saved_as_one = Rule("registry", entry) in self._answers
        return is_saved_as_one or entry in registry_of(split_host(entry)[0])[1]

    def needs_approval(self, effect: RunsCommand, uncovered: str) -> bool:
        """Whether auto mode asks about a path that undo lacks, or can keep it read-only instead."""
        name = re.escape(Path(uncovered).name)
        is_named = re.search(rf"(?<![\w.-]){name}(?![\w.-])", effect.command)
        return bool(is_named) or Rule("uncovered", uncovered) in self._answers

    def _beyond_undo(self, effect: RunsCommand) -> Approval | None:
        rules = tuple(Rule("uncovered", path) for path in effect.uncovered)
        if all(rule in self._answers for rule in rules):
            return None
        paths = some([quoted(path) for path in effect.uncovered])
        note = f"Auto mode asks because undo could not bring back {paths}."
        always = "run though undo doesn't cover that"
        return Approval(
            "Run this command?", effect.command, "bash", note, always, rules, by_yes=True
        )

    def _secrets(self, effect: OpensSecrets) -> Approval | None:
        """One answer settles all of the project's secret files, so that it is asked once."""
        hidden: dict[GrantLine, Rule] = {}
        names = []
        for line in effect.grants:
            path = Path(line.value).expanduser()
            rule, shown = (
                Rule("hidden", self._answers.portable(path), line.name),
                quoted(self._workspace.show(path)),
            )
            if line is effect.grants[0]:
                self.deny.check(ReadsPath(path))
                if self._answers.has_grant(line):
                    return None
                if rule in self._answers:
                    raise Refusal(f"The user keeps {shown} from commands.", (line,))
            if rule not in self._answers and not self._answers.has_grant(line):
                hidden[line] = rule
                names.append(shown)
        first, *others = hidden
        rules = tuple(hidden.values())
        this = Choice(YES.key, "Yes, always in this project", meaning="allow_always")
        options = [Option(this, rules[1:], (first,), is_saved=True)]
        if others:
            every = Choice("a", f"Yes, and {some(names[1:])} too", meaning="allow_always")
            options.append(Option(every, (), tuple(hidden), is_saved=True))
        options.append(Option(Choice(NO.key, "No, and don't ask again"), rules, is_saved=True))
        title = f"Let {first.name or 'commands'} read {names[0]}?"
        note = "It may hold secrets. Its keys and passwords are redacted from what the model sees."
        saved = f"whether {first.name or 'commands'} may read {names[0]}"
        return Approval(title, names[0], "text", note, saved, grants=(first,), options=(*options,))

    def _git_key(self, effect: UsesGitKey) -> Approval | None:
        rule = Rule("git_key", f"{_GIT_KEY_USES[effect.action]} {effect.target}")
        if rule in self._answers:
            return None
        return Approval(
            f"Let git {rule.subject}?",
            effect.detail or effect.target,
            note="This is for the one git command. No command gets to see a private key.",
            always=rule.subject,
            rules=(rule,),
            by_yes=effect.action == "sign",
        )

    # Servers and hosts

    def _server(self, effect: CallsServer, agent: Agent) -> Approval | None:
        from tui.runtime.permissions.mcp_arguments import check_arguments

        check_arguments(effect, agent.role.name, self.deny.unreadable)
        policy = effect.policy
        harmless = effect.sandboxed and not policy.write_paths and not policy.network_hosts
        if effect.read_only or harmless:
            return None
        if (original := self._workspace.original) and any(
            self.files.is_in_original(path) or original.top.is_relative_to(path)
            for path in map(Path.resolve, policy.write_paths)
        ):
            raise Refusal(f"{effect.server} could change the original, which a task never does.")
        servers = [s for s in self._store.config.mcp_server if s.name == effect.server]
        # The answer ends when the server's definition or its grant changes.
        grant = [policy.paths, policy.write_paths, policy.network_hosts]
        terms = _digest([grant, [server.model_dump() for server in servers]])
        rule = Rule("server_tool", f"{effect.tool} on {effect.server}", terms)
        if rule in self._answers or names_whole_tool(
            self._store.allow, f"mcp__{effect.server}__{effect.tool}"
        ):
            return None
        if remote := any(server.url for server in servers):
            note = "This server runs elsewhere: no sandbox holds it."
        else:
            note = _reach(policy if effect.sandboxed else None)
        return Approval(
            f"Call {rule.subject}?",
            json.dumps(effect.arguments, indent=2, ensure_ascii=False),
            "json",
            note,
            rule.subject,
            (rule,),
            by_yes=effect.sandboxed or remote or self._store.options.no_sandbox,
        )

    def _host(self, effect: ReachesHost) -> Approval | None:
        line, target = effect.grant, network_log.address(effect.host, effect.port)
        lines = (line, *effect.also)
        rules = tuple(Rule("host", each.value, each.name or each.table) for each in lines)
        if all(rule in self._answers for rule in (rules if effect.address else rules[:1])):
            return None
        if line.table == "web" and not effect.address and self._allows_web(effect):
            return None
        rules += tuple(Rule("registry", each.value) for each in lines if effect.registry)
        what = f"the {effect.registry} registry" if effect.registry else target
        note = "This host is not granted yet."
        if effect.address:
            note = f"{effect.host} is at {effect.address}, an address on a private network."
        hosts = "\n".join(dict.fromkeys([target, *(each.value for each in effect.also)]))
        return Approval(
            f"Connect to {what}?", effect.detail or hosts, "text", note, what, rules, lines
        )

    def _allows_web(self, effect: ReachesHost) -> bool:
        granted = Policy(network_hosts=self._store.config.web.network_hosts)
        return granted.allows_host(effect.host, effect.port) or any(
            pattern.tool == "web_fetch" and names_host(pattern, effect.host, effect.port)
            for pattern in self._store.allow
        )


def judge_server(effect: StartsServer | InstallReachesHost, store: ConfigStore) -> Approval | None:
    """Like `ApprovalRules.judge`. These effects belong to no call, so the mode plays no part."""
    if isinstance(effect, InstallReachesHost):
        title = f"Let the install step of {effect.server} reach another host?"
        note = "You were not shown this one. The step sees none of your files or logins."
        return Approval(title, effect.address, note=note, options=(Option(YES), Option(NO)))
    name, attended = effect.name, store.options.attended
    # A project's server with the project's own grant was approved in the trust prompt. If the
    # grant is the user's, it was written for another server of that name, so koda has to ask.
    is_projects = store.scope_of("mcp_server", name=name) == "project"
    has_projects_grant = store.scope_of("grant", server=name, agent=effect.agent) == "project"
    if effect.known or (has_projects_grant if is_projects else not attended):
        return None
    if not attended:
        raise Refusal(f"the project defines it, and the grant is yours. Run: koda mcp grant {name}")
    title = f"{'Connect to' if effect.remote else 'Start'} the MCP server {name}?"
    yes = Choice(YES.key, "Yes, and whenever it is the same", meaning="allow_always")
    return Approval(title, effect.commands, "bash", effect.terms, options=(Option(yes), Option(NO)))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def _reach(policy: Policy | None, workspace: str = "") -> str:
    if policy is None:
        return "No sandbox: it can do all that you can."
    writes = ", ".join(filter(None, (workspace, *map(shorten_home, policy.write_paths))))
    hosts = ", ".join(policy.network_hosts)
    reaches = f"can reach {hosts}" if hosts else "has no network granted"
    return f"Sandboxed: it can change {writes or 'no files'}, and {reaches}."
