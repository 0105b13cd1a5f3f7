"""A flat JSON Schema, as MCP's elicitation uses, filled in by keys or clicks."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from textual.content import Content

from tui.runtime.protocol.messages import Json
from tui.runtime.util.text import one_line
from tui.widgets.composer.draft import Draft, PromptDraft
from tui.widgets.strip import MUTED, window, wrapped

_FORMATS: dict[str, tuple[Callable[[str], object], str]] = {
    "email": (re.compile(r"[^@\s]+@[^@\s]+").fullmatch, "an email address"),
    "uri": (
        re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:\S+").fullmatch,
        "a URL, like https://example.org",
    ),
    "date": (lambda text: date.fromisoformat(text).isoformat() == text, "a date, like 2030-12-31"),
    "date-time": (lambda text: datetime.fromisoformat(text).tzinfo, "like 2030-12-31T09:30:00Z"),
}


def keyword(schema: object, key: str, kind: Any) -> Any:
    """A server wrote the schema, so a keyword of the wrong type counts as absent."""
    value = schema.get(key) if isinstance(schema, dict) else None
    return value if isinstance(value, kind) else None


def properties(schema: Json) -> Iterator[tuple[str, Json, bool]]:
    """Each one's name and schema, and whether it is required."""
    required = keyword(schema, "required", list) or []
    for name, each in (keyword(schema, "properties", dict) or {}).items():
        yield name, each if isinstance(each, dict) else {}, name in required


def _options(schema: Json) -> list[tuple[Any, str]]:
    if schema.get("type") == "boolean":
        return [(True, "Yes"), (False, "No")]
    schema = keyword(schema, "items", dict) or schema
    if titled := keyword(schema, "oneOf", list) or keyword(schema, "anyOf", list):
        constants = (each for each in titled if isinstance(each, dict) and "const" in each)
        return [(each["const"], str(each.get("title", each["const"]))) for each in constants]
    values = keyword(schema, "enum", list) or []
    names = dict(enumerate(keyword(schema, "enumNames", list) or []))
    return [(value, str(names.get(index, value))) for index, value in enumerate(values)]


class Field:
    def __init__(self, name: str, schema: Json, *, required: bool) -> None:
        self.name, self.schema, self.required = name, schema, required
        self.options = _options(schema)
        self.several = schema.get("type") == "array"
        default = schema.get("default")
        defaults = default if isinstance(default, list) else [default]
        self.picked = {n for n, (value, _) in enumerate(self.options) if value in defaults}
        self.draft = Draft()
        if default is not None and not self.options:
            self.draft.load(PromptDraft(str(default)))

    def pick(self, index: int) -> None:
        self.picked = self.picked ^ {index} if self.several else {index} - self.picked

    def value(self) -> Any:
        """None if it is left empty. Raises ValueError with what is wrong."""
        picked = [self.options[index][0] for index in sorted(self.picked)]
        text = self.draft.entry.text.strip()
        if self.several and (picked or self.required):
            self._check(len(picked), "minItems", "maxItems", "Choose {}.")
            return picked
        if not picked and not text:
            if self.required:
                raise ValueError("This is required.")
            return None
        if picked:
            return picked[0]
        if self.schema.get("type") in ("integer", "number"):
            return self._number(text)
        self._check(len(text), "minLength", "maxLength", "Use {} characters.")
        if checked := _FORMATS.get(keyword(self.schema, "format", str)):
            with suppress(ValueError):
                if checked[0](text):
                    return text
            raise ValueError(f"It must be {checked[1]}.")
        return text

    def _number(self, text: str) -> float:
        whole = self.schema["type"] == "integer"
        for parse in (int,) if whole else (int, float):
            try:
                number: float = parse(text)
                if not math.isfinite(number):
                    break
            except (ValueError, OverflowError):
                continue
            self._check(number, "minimum", "maximum", "It must be {}.")
            return number
        raise ValueError(f"It must be a {'whole ' if whole else ''}number.")

    def _check(self, amount: float, low: str, high: str, sentence: str) -> None:
        least, most = (keyword(self.schema, key, int | float) for key in (low, high))
        if least is not None and amount < least:
            raise ValueError(sentence.format(f"at least {least}"))
        if most is not None and amount > most:
            raise ValueError(sentence.format(f"at most {most}"))

    def summary(self) -> str:
        return ", ".join(self.options[n][1] for n in sorted(self.picked)) or self.draft.text


@dataclass(frozen=True)
class _Stop:
    field: Field
    option: int = 0


class Form:
    """The cursor stops at each text field, at each option of the others, and last at Send."""

    def __init__(self, schema: Json) -> None:
        self.fields = [Field(name, own, required=must) for name, own, must in properties(schema)]
        self._stops = [_Stop(f, n) for f in self.fields for n in range(len(f.options) or 1)]
        self._at = 0
        self._fault = ""
        self._drawn: list[int] = []  # the stop of each row that was last drawn
        self._go_to_field(0)

    @property
    def _stop(self) -> _Stop | None:
        return self._stops[self._at] if self._at < len(self._stops) else None

    def _go_to_field(self, number: int) -> None:
        number %= len(self.fields) + 1
        self._at = len(self._stops)
        if number < len(self.fields):
            field = self.fields[number]
            self._at = self._stops.index(_Stop(field, min(field.picked, default=0)))

    def paste(self, text: str) -> None:
        if self._stop and not self._stop.field.options:
            self._stop.field.draft.paste(text)

    def key(self, action: str, character: str | None) -> Json | None:
        """The values, once they are sent and all are valid."""
        stop, self._fault = self._stop, ""
        number = self.fields.index(stop.field) if stop else len(self.fields)
        if action in ("up", "down"):
            self._at = (self._at + (1 if action == "down" else -1)) % (len(self._stops) + 1)
        elif action in ("browse", "plan"):
            self._go_to_field(number + (1 if action == "browse" else -1))
        elif stop is None:
            return self._valid(self.fields) if action == "send" else None
        elif action == "send":
            if stop.field.options and not stop.field.several:
                stop.field.picked = {stop.option}
            if self._valid([stop.field]) is not None:
                self._go_to_field(number + 1)
        elif not stop.field.options:
            stop.field.draft.edit(action, character)
        elif character == " ":
            stop.field.pick(stop.option)
        return None

    def click(self, row: int) -> Json | None:
        """Goes to a field, ticks an option of the open one, or sends."""
        if not 0 <= row < len(self._drawn):
            return None
        before, self._at, self._fault = self._stop, self._drawn[row], ""
        if not (stop := self._stop):
            return self._valid(self.fields)
        if not before or before.field is not stop.field:
            self._go_to_field(self.fields.index(stop.field))
        elif stop.field.options and self._drawn.index(self._at) == row:  # else its description
            stop.field.pick(stop.option)
        return None

    def _valid(self, fields: list[Field]) -> Json | None:
        values = {}
        for field in fields:
            try:
                values[field.name] = field.value()
            except ValueError as fault:
                self._fault = str(fault)
                self._go_to_field(self.fields.index(field))
                return None
        return {name: value for name, value in values.items() if value is not None}

    def rows(self, width: int, height: int, *, active: bool) -> list[Content]:
        stop = self._stop if active else None
        labels = [
            one_line(keyword(f.schema, "title", str) or f.name, width // 3) + "*" * f.required
            for f in self.fields
        ]
        column = max((Content(label).cell_length for label in labels), default=0) + 2
        rows, stops, cursor, first = list[Content](), list[int](), -1, 0
        for field, label in zip(self.fields, labels, strict=True):
            name = Content(label).truncate(column, pad=True)
            own = range(first, first + (len(field.options) or 1))
            first = own.stop
            if stop is None or stop.field is not field:
                value = Content(one_line(field.summary())) or Content.styled("–", MUTED)
                rows.append(Content("  ") + name.stylize(MUTED) + value)
                stops.append(own[0])
                continue
            lead = Content("› ").append(name).stylize("bold $text-primary")
            indent, room = Content(" " * (column + 2)), width - column - 2
            cursor = len(rows) + stop.option
            body = self._option_rows(stop) or [field.draft.line(room)]
            about = self._fault or one_line(keyword(field.schema, "description", str) or "", 300)
            if about:
                body += wrapped(about, room, "$text-error" if self._fault else MUTED)
            rows += [(indent if n else lead) + row for n, row in enumerate(body)]
            stops += [own[min(n, len(own) - 1)] for n in range(len(body))]
        if active:
            style = MUTED if stop else "bold $background on $primary"
            rows.append(
                Content.assemble("  " if stop else "› ", (" Send " if not stop else "Send", style))
            )
            stops.append(len(self._stops))
            cursor = cursor if stop else len(rows) - 1
        shown = window(len(rows), height, cursor)
        self._drawn = [stops[index] for index in shown]
        return [rows[index] for index in shown]

    @staticmethod
    def _option_rows(stop: _Stop) -> list[Content]:
        marks = ("[ ]", "[x]") if stop.field.several else ("( )", "(•)")
        return [
            Content.styled(
                f"{marks[n in stop.field.picked]} {one_line(label)}",
                "bold $text-primary" if n == stop.option else "",
            )
            for n, (_, label) in enumerate(stop.field.options)
        ]
