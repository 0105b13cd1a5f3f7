"""/skills and /agent: the commands, skills and roles that koda has found."""

from collections.abc import Collection, Iterator

from textual.content import Content

from tui.api import Koda
from tui.runtime.protocol.agents import MAIN, Role
from tui.screens.dialogs.picker import Item
from tui.screens.dialogs.table import REST, Table, cell, facts, lines, paragraph
from tui.widgets.strip import MUTED

_MAIN = Role(MAIN, "the default agent, with every tool")
_WHERE_SKILLS = "Add .agents/skills/NAME/SKILL.md or .koda/commands/NAME.md, here or in your home."
_WHERE_ROLES = "A role is a file .koda/agents/NAME.md, here or in your home."


def _name_width(names: Collection[str], room: int) -> int:
    return min(max(map(len, names)) + 1, room // 2)


def _note(koda: Koda, where: str, room: int) -> list[Content]:
    rows = paragraph(where, room, MUTED)
    if koda.awaits_trust:
        text = "This project's own are off until you trust it: /reload."
        rows += paragraph(text, room, "$text-warning")
    return rows


def _model(role: Role) -> str:
    if role.model and role.model.startswith("~"):
        return f"{role.model[1:]}, if the conversation's provider serves it"
    return role.model or "the conversation's"


class SkillsScreen(Table[str]):
    """Dismisses with the name to type. `taken` holds the names of the console's own commands."""

    def __init__(self, koda: Koda, taken: Collection[str]) -> None:
        super().__init__("Skills", [("Enter", "use it"), ("Shift+↑↓", "scroll the detail")])
        self._koda = koda
        found = (command for command in koda.commands() if command.kind != "built-in")
        self._commands = {command.typed_name(taken): command for command in found}
        self._problems = koda.instruction_problems()
        self.empty = "No skills yet."

    def headings(self) -> dict[str, int]:
        return {"Skill": _name_width(["Skill", *self._commands], self.room), "Use": REST}

    def rows(self) -> Iterator[Item[str]]:
        for name, command in self._commands.items():
            shown = cell(f"/{name}", "$text-primary") if command.for_user else cell(name, MUTED)
            cells = (shown, cell(command.description))
            yield Item(name, cells=cells, keywords=command.description)
        for problem in self._problems:
            yield Item(problem, cell(f"! {problem}", "$text-warning"))

    def detail(self, item: Item[str]) -> Content:
        if not (command := self._commands.get(item.value)):
            return lines(paragraph(f"{item.value}\nMend it, then /reload.", self.room))
        pairs = [
            ("use", command.description),
            ("server" if command.kind == "mcp" else "file", command.source),
            *(("note", note) for note in command.notes),
            ("text", command.text),
        ]
        return lines(facts([pair for pair in pairs if pair[1]], self.room))

    def note(self) -> list[Content]:
        return _note(self._koda, _WHERE_SKILLS, self.room)

    def choose(self, item: Item[str]) -> None:
        if (command := self._commands.get(item.value)) and command.for_user:
            self.dismiss(item.value)
        elif command:
            self.notify("Only the model can load this skill.", severity="warning")


class RolesScreen(Table[str]):
    """Dismisses with a role's name."""

    def __init__(self, koda: Koda) -> None:
        self._koda, self._in_use = koda, koda.status.role
        self._roles = {role.name: role for role in (_MAIN, *koda.roles())}
        hints = [("Enter", "switch"), ("Shift+↑↓", "scroll the detail")]
        super().__init__("Agents", hints, start=self._in_use)

    def headings(self) -> dict[str, int]:
        return {"Agent": _name_width(["Agent", *self._roles], self.room), "Use": REST, "": -8}

    def rows(self) -> Iterator[Item[str]]:
        for name, role in self._roles.items():
            mark = cell("● in use" if name == self._in_use else "", "$text-success")
            cells = (cell(name, "$text-primary"), cell(role.description), mark)
            yield Item(name, cells=cells, keywords=role.description)

    def detail(self, item: Item[str]) -> Content:
        role, config = self._roles[item.value], self._koda.config
        # A role's servers run only while it is in use, so their tools are listed from its grants.
        tools = [name for name in self._koda.tools_of(role) if not name.startswith("mcp__")]
        grants = [g for g in config.grant if g.agent == role.name and g.tools]
        pairs = [
            ("model", _model(role)),
            ("tools", ", ".join(tools) or "none"),
            ("MCP", "\n".join(f"{g.server}: {', '.join(g.tools)}" for g in grants) or "no grant"),
        ]
        pairs += [("effort", role.effort)] if role.effort else []
        pairs += [("note", note) for note in self._koda.role_notes(role)]
        if role.prompt.strip():
            pairs.append(("prompt", role.prompt.strip()))
        return lines(facts(pairs, self.room))

    def note(self) -> list[Content]:
        return _note(self._koda, _WHERE_ROLES, self.room)
