"""Works out what an import would write, shows it, and writes it. A second run adds nothing."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import Any

import tomlkit
from anyio import to_thread

from tui.runtime.config import patterns
from tui.runtime.config.foreign.documents import home_documents, stays_in
from tui.runtime.config.foreign.markdown import BadDocument
from tui.runtime.config.foreign.rules import ForeignRule, read_rules
from tui.runtime.config.foreign.settings import SettingsFile, fold, folded
from tui.runtime.config.models import Hook, McpServer
from tui.runtime.config.saved import Rule
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.events import Noticed
from tui.runtime.protocol.questions import YES, Choice, Question
from tui.runtime.util import dirs, secrets
from tui.runtime.util.errors import ConfigError, explain
from tui.runtime.util.naming import counted, some
from tui.runtime.workspace.workspace import shorten_home
from tui.tools.importing.hooks import read_hooks
from tui.tools.importing.sources import offer_record
from tui.tools.instructions.roles import read_role
from tui.tools.instructions.skills import read_skill
from tui.tools.mcp.entry_secrets import remember_literals
from tui.tools.mcp.importing import convert_servers, server_entries
from tui.tools.mcp.manifest import append_entry
from tui.tools.mcp.setup.plan import install_steps

_PERSONAL = "settings.local.json"
_HANDLED = (
    "$schema",
    "version",
    "hooks",
    "permission",
    "permissions",
    "mcpservers",
    "mcp",
    "servers",
)


@dataclass
class Additions:
    """What is added to one koda.toml."""

    allow: list[str] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)
    servers: list[McpServer] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.allow or self.hooks or self.servers)

    def write(self, document: Any) -> None:
        for rule in self.allow:
            allowed = document.setdefault("permissions", {}).setdefault("allow", [])
            allowed.append(rule)
            allowed.multiline(True)
        for table, entries in (("hook", self.hooks), ("mcp_server", self.servers)):
            for entry in entries:
                values = entry.model_dump(mode="json", exclude_defaults=True)
                ordered = sorted(values.items(), key=lambda pair: isinstance(pair[1], list))
                append_entry(document, table, {key: _readable(value) for key, value in ordered})


def _readable(value: Any) -> Any:
    if isinstance(value, str) and "\n" in value and re.fullmatch(r"(?!\n)[ -~\n]*[^']", value):
        return tomlkit.string(value, literal="'''" not in value, multiline=True)
    return int(value) if isinstance(value, float) and value.is_integer() else value


class ImportPlan:
    """The constructor reads the disk, and changes nothing."""

    def __init__(
        self, store: ConfigStore, files: Sequence[SettingsFile], *, with_trust: bool = False
    ) -> None:
        self._store, self._workspace, self._files = store, store.workspace, files
        # The project's files are shown with the import, and its yes trusts them too.
        self.needs_trust = with_trust and store.awaits_trust
        self.needs_review = with_trust and store.settings_await_trust
        self._shown = store.project
        self.user, self.project = Additions(), Additions()
        self.personal: list[str] = []  # allow rules for this project, kept outside the repository
        self.not_carried: list[str] = []
        self.loses_a_guard = False  # a hook or a rule, which the user may think still holds
        # The project's files count even before they are trusted, so that nothing is added twice.
        self._configs = [store.declared, *(each.config() for each in store.project.folders)]
        for file in files:
            notes: list[str] = []
            try:
                self._read(file, notes)
            except ConfigError as error:
                notes.append(f"all of it. {error}")
            self.not_carried += (f"{self._workspace.show(file.path)}: {note}" for note in notes)
        self._add_rules()
        self.not_carried += self._document_notes()

    @property
    def summary(self) -> str:
        """Empty if there is nothing to write."""
        counts = {
            "allow rule": len(self.user.allow + self.project.allow + self.personal),
            "hook": len(self.user.hooks + self.project.hooks),
            "MCP server": len(self.user.servers + self.project.servers),
        }
        return ", ".join(counted(number, noun) for noun, number in counts.items() if number)

    @property
    def report(self) -> str:
        lines = [f"- {secrets.redact(note)}" for note in dict.fromkeys(self.not_carried)]
        return "\n".join(["Not carried over:", *lines]) if lines else ""

    @property
    def outcome(self) -> str:
        names = [server.name for server in self.user.servers + self.project.servers]
        inert = f" No server starts until you grant it, in /mcp or with koda mcp: {some(names)}."
        trusted = "The project's files are trusted, until they change." * self.needs_trust
        imported = f"Imported {self.summary}.{inert * bool(names)}" * bool(self.summary)
        return f"{trusted} {imported}".strip()

    def question(self) -> Question:
        store, parts = self._store, []
        for path, additions in ((store.user_file, self.user), (store.project_file, self.project)):
            if additions:
                additions.write(document := tomlkit.document())
                text = re.sub(r"\n+(?=\[\[)", "\n\n", tomlkit.dumps(document).strip())
                parts.append(f"# Added to {shorten_home(path)}:\n{secrets.redact(text)}")
        if self.personal:
            Additions(self.personal).write(document := tomlkit.document())
            heading = "# Saved for this project, outside the repository (see /permissions):"
            parts.append(f"{heading}\n{tomlkit.dumps(document).strip()}")
        if self.needs_trust:
            parts.append(f"# Trusted, and read in place:\n{self._shown.preview(install_steps)}")
        parts.append(indent(self.report, "# "))
        return Question(
            f"Import {self.summary} from other agents?" if self.summary else "Trust these files?",
            (Choice(YES.key, "Yes, import"), Choice("n", "No; `koda import` can do it later")),
            "\n\n".join(filter(None, parts)),
            "toml",
            "Hooks run unasked, inside the sandbox. A server does nothing until you grant it. "
            "The other agents' files stay as they are.",
        )

    def apply(self) -> None:
        """Raises ConfigError. It blocks."""
        store = self._store
        if self.needs_trust:
            store.trust(self._shown)
        if self.user:
            store.edit("user", self.user.write)
        if self.project:
            store.edit("project", self.project.write)
        if self.personal:
            store.answers.save(Rule("allow", text) for text in self.personal)
            store.load_answers()
        self.mark_offered()

    def mark_offered(self) -> None:
        for record in map(partial(offer_record, self._store), self._files):
            dirs.private(record.parent)
            record.touch(0o600)

    def _read(self, file: SettingsFile, notes: list[str]) -> None:
        if file.project and not stays_in(file.path, self._workspace.top):
            raise ConfigError("It links out of the project, or to a secret file.")
        if file.path.suffix == ".rules":
            return
        if file.path.name.endswith("ignore"):
            self.loses_a_guard = True
            notes.append("koda may read the files that it lists. Deny them with read_file rules.")
            return
        written = file.read_as_written()
        table, additions = folded(written), self.project if file.project else self.user
        self._add_servers(server_entries(written, self._workspace.root), file, notes)
        if file.path.name == ".claude.json":  # the rest of it is history, and no setting
            return
        if "hooks" in table and table.get("disableallhooks") is True:
            notes.append("its hooks: they are switched off there.")
        elif "hooks" in table:
            before, said = len(additions.hooks), len(notes)
            hooks = list(read_hooks(table["hooks"], file, self._workspace, notes))
            self.loses_a_guard |= len(notes) > said and not hooks
            for hook in hooks:
                known = (*(h for c in self._configs for h in c.hook), *self.user.hooks)
                if _identity(hook) not in map(_identity, (*known, *additions.hooks)):
                    additions.hooks.append(hook)
            if file.path.name == _PERSONAL and additions.hooks[before:]:
                notes.append("that its hooks are yours alone: they go into the project's file.")
        rest = [key for key in written if fold(key) not in _HANDLED]
        if isinstance(permissions := table.get("permissions"), dict):
            rest += [key for key in permissions if fold(key) not in ("allow", "ask", "deny")]
        if file.agent == "gemini":
            rest = [key for key in rest if fold(key) not in ("tools", "excludetools")]
            rest += [f"tools.{key}" for key in folded(table.get("tools")) if key != "exclude"]
        if rest:
            notes.append(f"other settings ({', '.join(rest)}).")

    def _add_servers(self, entries: dict[str, Any], file: SettingsFile, notes: list[str]) -> None:
        root, is_users = self._workspace.root, not file.project
        found = convert_servers(entries, file.project or root, root, keep_secrets=is_users)
        for server in found.servers if is_users else ():
            remember_literals(server)
        known = [*(s for c in self._configs for s in c.mcp_server), *self.user.servers]
        known += self.project.servers
        done = {server.name for server in found.servers if server in known}
        found.servers = [server for server in found.servers if server.name not in done]
        found.leave_out(self._store.config.model_copy(update={"mcp_server": tuple(known)}))
        (self.user if is_users else self.project).servers += found.servers
        notes += (f"the server {n}" for n in found.notes if n.partition(":")[0] not in done)

    def _add_rules(self) -> None:
        store, workspace = self._store, self._workspace
        found = read_rules(workspace, project=store.options.project_config)
        self.not_carried += found.warnings + found.left_out
        asking = [rule for rule in found.rules if rule.decision == "ask"]
        known = {rule.text for rule in store.allow}
        known |= {text for config in self._configs for text in config.permissions.allow}
        for rule in (rule for rule in found.rules if rule.file in self._files):
            label = f"{workspace.show(rule.file.path)}: the {rule.decision} rule {rule.text}"
            if rule.decision == "ask":
                self.loses_a_guard = True
                self.not_carried.append(f"{label}: koda has no ask rules. Deny it, to stop it.")
            elif rule.decision == "deny":
                continue
            elif overlap := next((each for each in asking if _overlap(each, rule)), None):
                self.not_carried.append(f"{label}: it would also allow {overlap.text}, which asks.")
            else:
                if not rule.file.project:
                    text, target = rule.text, self.user.allow
                elif rule.file.path.name == _PERSONAL:
                    text, target = self._rebased(rule.text, workspace.top), self.personal
                else:
                    text = self._rebased(rule.text, store.project_file.parent)
                    target = self.project.allow
                target += [text] if text not in known else []
                known.add(text)

    def _rebased(self, text: str, folder: Path) -> str:
        """A relative path starts at the workspace as translated, and at `folder` once saved."""
        rule, root = patterns.parse(text), self._workspace.root
        is_path = rule.tool in ("read_file", "edit_file") and rule.argument
        if folder == root or not is_path or rule.argument.startswith(("/", "~")):
            return text
        glob = rule.argument if "/" in rule.argument else f"**/{rule.argument}"
        return f"{rule.tool}({os.path.normpath(root.relative_to(folder) / glob)})"

    def _document_notes(self) -> Iterator[str]:
        """Commands, agents and skills are read in place, but not every field of theirs applies."""
        files_by_note: dict[tuple[str, str], list[str]] = {}
        custom = [tool.name for tool in self._store.config.tools]
        for file in (*home_documents(), *self._store.documents.files):
            try:
                if file.kind == "role":
                    notes = read_role(file, custom)[1]
                else:
                    notes = list(read_skill(file, self._workspace).command.notes)
            except BadDocument as fault:
                notes = [f"skipped: {fault}"]
            for note in notes if file.origin != ".koda" else ():
                files_by_note.setdefault((file.kind, note), []).append(file.name)
        for (kind, note), names in files_by_note.items():
            yield f"the {kind}{'s' * bool(names[1:])} {some(names)}: {note}."


def _identity(hook: Hook) -> tuple[str | None, ...]:
    """Its grant and its timeout are left out, since the user may have changed them since."""
    return hook.event, hook.matcher, hook.condition, hook.command


def _overlap(first: ForeignRule, second: ForeignRule) -> bool:
    """Whether some call may fit both rules. It errs towards yes."""

    def start(rule: patterns.Pattern) -> str:
        is_anchored = rule.tool in ("run_command", "web_fetch") or "/" in rule.argument
        fixed = re.split(r"[*?\[]", rule.argument.removeprefix("./"))[0].rstrip()
        return fixed if is_anchored and not fixed.startswith(("/", "~")) else ""

    one, other = patterns.parse(first.text), patterns.parse(second.text)
    shorter, longer = sorted((start(one), start(other)), key=len)
    return one.tool == other.tool and longer.startswith(shorter)


async def offer_import(store: ConfigStore, bus: Bus, files: Sequence[SettingsFile]) -> None:
    """At the start, for the files that the user has not been asked about."""
    try:
        plan = await to_thread.run_sync(ImportPlan, store, files)
        if not plan.summary:
            if plan.loses_a_guard:
                text = (
                    "Another agent's hooks or rules don't apply in koda. `koda import` lists them."
                )
                bus.emit(Noticed(text, "warning"))
            if bus.attended or not plan.loses_a_guard:
                await to_thread.run_sync(plan.mark_offered)
        elif answer := await bus.ask(await to_thread.run_sync(plan.question)):
            await to_thread.run_sync(plan.apply if answer.key == YES.key else plan.mark_offered)
            if answer.key == YES.key:
                rest = " `koda import` lists what did not carry over." * bool(plan.not_carried)
                bus.emit(Noticed(plan.outcome + rest))
        else:
            text = f"Not in use until `koda import`: {plan.summary} of another agent."
            bus.emit(Noticed(text, "warning"))
    except (ConfigError, OSError) as error:
        bus.emit(Noticed(f"The import did not finish. {explain(error)}", "warning"))
