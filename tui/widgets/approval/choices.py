"""How far the user has got with an answer. It outlives its widget, which moves between screens."""

from textual.content import Content

from tui.runtime.protocol.questions import NO, YES, Answer, Choice, Question
from tui.runtime.util.text import exact, one_line
from tui.widgets.approval.form import Form
from tui.widgets.composer.draft import Draft
from tui.widgets.strip import MUTED, window, wrapped


class Choices:
    def __init__(self, question: Question) -> None:
        self.question = question
        self.form = None if question.form is None else Form(question.form)
        self.all = question.choices or (YES, NO)
        if self.form and self.form.fields:
            self.all = (Choice(YES.key, "Fill it in"), Choice(NO.key, "Decline"))
        self.armed = False
        self.highlighted: Choice | None = None
        self.opened: Choice | None = None  # whose line or form has the keys
        self._line = Draft()
        self._drawn: list[Choice | None] = []  # the choice on each row that was last drawn

    def by_key(self, character: str | None) -> Choice | None:
        return next((c for c in self.all if c.key.lower() == (character or "").lower()), None)

    def move(self, step: int) -> None:
        start = self.all.index(self.highlighted) if self.highlighted else min(-step, 0)
        self.highlighted = self.all[(start + step) % len(self.all)]

    def opens(self, choice: Choice) -> bool:
        return choice.takes_text or bool(self.form and self.form.fields and choice.key == YES.key)

    def pick(self, choice: Choice) -> Answer | None:
        """None if there is more to type."""
        self.highlighted = choice
        if self.opens(choice):
            self.opened = choice
            return None
        return Answer(choice.key, values={} if self.form and choice.key == YES.key else None)

    def key(self, action: str, character: str | None) -> Answer | None:
        """A key for the open line or form."""
        assert self.opened
        if self.form and self.form.fields:
            values = self.form.key(action, character)
            return None if values is None else Answer(YES.key, values=values)
        if action == "send":
            text = self._line.entry.text.strip()
            return Answer(self.opened.key, text) if text else None
        self._line.edit(*(("", "\n") if action == "newline" else (action, character)))
        return None

    def paste(self, text: str) -> None:
        (self.form or self._line).paste(text)

    def click(self, row: int) -> Answer | None:
        if self.opened:
            values = self.form.click(row) if self.form else None
            return None if values is None else Answer(YES.key, values=values)
        choice = self._drawn[row] if self.armed and 0 <= row < len(self._drawn) else None
        return self.pick(choice) if choice else None

    def rows(self, width: int, height: int) -> list[Content]:
        rows = self._rows(width, height)
        self._drawn = [choice for choice, _ in rows]
        return [row for _, row in rows]

    def _rows(self, width: int, height: int) -> list[tuple[Choice | None, Content]]:
        if self.opened and self.form:
            return [(None, row) for row in self.form.rows(width, height, active=True)]
        if self.opened:
            spans, cursor = self._line.layout(width - 2)
            shown = window(len(spans), max(min(height - 1, 5), 1), cursor)
            lines = [self._line.row(spans[n], cursor=n == cursor) for n in shown]
            label = Content.styled(exact(one_line(self.opened.label)), "bold $text-primary")
            return [(None, label), *((None, Content("› ") + line) for line in lines)]
        rows = self._list(width, whole=True)
        if len(rows) > height:
            rows = self._list(width, whole=False)
        if len(rows) > height:
            current = next((n for n, (c, _) in enumerate(rows) if c == self.highlighted), 0)
            rows = [rows[n] for n in window(len(rows), max(height - 1, 1), current)]
            hidden = len(self.all) - len({choice for choice, _ in rows})
            return [*rows, (None, Content.styled(f"  ↕ {hidden} more", MUTED))]
        if self.form and (room := height - len(rows) - 1) > 0:
            fields = self.form.rows(width, room, active=False)
            rows = [(None, row) for row in fields] + [(None, Content())] * bool(fields) + rows
        return rows

    def _list(self, width: int, *, whole: bool) -> list[tuple[Choice | None, Content]]:
        """Unless `whole`, only the highlighted label is wrapped; the others are cut."""
        rows: list[tuple[Choice | None, Content]] = []
        column = max(len(choice.key) for choice in self.all)
        for choice in self.all:
            current = choice == self.highlighted
            style = MUTED if not self.armed else "bold" if current else ""
            lead = Content.assemble(
                ("› " if current else "  ", "bold $text-warning" if self.armed else MUTED),
                (one_line(choice.key).rjust(column), "bold $text-warning" if self.armed else MUTED),
                "  ",
            )
            lines = [Content.styled(exact(one_line(choice.label)), style)]
            if whole or current:
                lines = wrapped(exact(choice.label), width - column - 4, style)
            indent = Content(" " * (column + 4))
            rows += [(choice, (indent if n else lead) + line) for n, line in enumerate(lines)]
        return rows
