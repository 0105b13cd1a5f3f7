"""/skills and /agent: the skills and the roles that koda has found."""

from collections.abc import Collection, Iterator

from textual.content import Content

from tui.api import Koda
from tui.runtime.protocol.agents import MAIN, Agent, Role
from tui.screens.dialogs.picker import Item
from tui.screens.dialogs.table import REST, Table, cell, facts, lines, paragraph
from tui.widgets.strips.strip import MUTED

_MAIN = Role(MAIN, "the default agent, with every tool")
_WHERE_SKILLS = "A skill is a folder with a SKILL.md, under .agents/skills here or in your home."
_WHERE_ROLES = "A role is a file .koda/agents/NAME.md, here or in your home."


def _name_width(names: Collection[str], room: int) -> int:
    return min(max(map(len, names)) + 1, room // 2)


def _note(koda: Koda, where: str, room: int) -> list[Content]:
    rows = paragraph(where, room, MUTED)
    if koda.awaits_trust:
        text = "This project's own are off until you trust it: /reload."
        rows += paragraph(text, room, "$text-warning")
    return rows


class SkillsScreen(Table[str]):
    """Dismisses with a skill's name. `taken` names the commands that no skill replaces."""

    def __init__(self, koda: Koda, taken: Collection[str]) -> None:
        super().__init__("Skills", [("Enter", "use it"), ("Shift+↑↓", "scroll the detail")])
        self._koda, self._taken = koda, taken
        self._skills = dict(sorted(koda.toolbox.library.skills.items()))
        self._problems = list(koda.toolbox.library.problems)
        self.empty = "No skills yet."

    def headings(self) -> dict[str, int]:
        return {"Skill": _name_width(["Skill", *self._skills], self.room), "Use": REST}

    def rows(self) -> Iterator[Item[str]]:
        for name, skill in self._skills.items():
            shown = cell(name, MUTED) if name in self._taken else cell(f"/{name}", "$text-primary")
            yield Item(name, cells=(shown, cell(skill.description)), keywords=skill.description)
        for problem in self._problems:
            yield Item(problem, cell(f"! {problem}", "$text-warning"))

    def detail(self, item: Item[str]) -> Content:
        if not (skill := self._skills.get(item.value)):
            return lines(paragraph(f"{item.value}\nMend it, then /reload.", self.room))
        pairs = [("use", skill.description), ("file", self._koda.workspace.show(skill.path))]
        if skill.name in self._taken:
            pairs.append(("note", self._clash(skill.name)))
        return lines(facts([*pairs, ("text", skill.body.strip())], self.room))

    def note(self) -> list[Content]:
        return _note(self._koda, _WHERE_SKILLS, self.room)

    def choose(self, item: Item[str]) -> None:
        if item.value in self._taken:
            self.notify(self._clash(item.value), severity="warning")
        elif item.value in self._skills:
            self.dismiss(item.value)

    @staticmethod
    def _clash(name: str) -> str:
        return f"/{name} is koda's own, so only the model can load this skill. Rename it to run it."


class RolesScreen(Table[str]):
    """Dismisses with a role's name."""

    def __init__(self, koda: Koda) -> None:
        self._koda, self._in_use = koda, koda.status.role
        self._roles = {MAIN: _MAIN, **koda.toolbox.roles}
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
        offer = self._koda.runtime.session.state.offer(Agent(MAIN, role), "ask")
        # A role's servers run only while it is in use, so its grants speak for their tools.
        tools = [tool.name for tool in offer.tools if tool.source != "mcp"]
        grants = [g for g in config.grant if g.agent == role.name and g.tools]
        pairs = [
            ("model", role.model or "the conversation's"),
            ("tools", ", ".join(tools) or "none"),
            ("MCP", "\n".join(f"{g.server}: {', '.join(g.tools)}" for g in grants) or "no grant"),
        ]
        if role.prompt.strip():
            pairs.append(("prompt", role.prompt.strip()))
        return lines(facts(pairs, self.room))

    def note(self) -> list[Content]:
        return _note(self._koda, _WHERE_ROLES, self.room)
