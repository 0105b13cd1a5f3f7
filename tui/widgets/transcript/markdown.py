"""Markdown as rows, straight from markdown-it's tokens."""

from collections.abc import Sequence
from itertools import zip_longest

from markdown_it.token import Token

from tui.runtime.util.text import one_line
from tui.widgets.transcript.code import code_rows
from tui.widgets.transcript.rows import INDENT, Row, Span, Spans, cells, shorten, wrap

_EMPHASIS = {"strong": "bold", "em": "italic", "s": "strike", "a": "underline"}
_HEADINGS = {"h1": "primary bold underline", "h2": "primary bold"}
_BAR: Spans = (("│ ", "faint"),)
COLUMN_GAP = 2
NARROWEST_COLUMN = 8


def _inline(tokens: Sequence[Token], base: str = "") -> list[Span]:
    spans: list[Span] = []
    styles, address, label_at = [base], "", 0
    for token in tokens:
        style = " ".join(styles)
        if token.nesting == 1:
            styles.append(_EMPHASIS[token.tag])
            if token.tag == "a":
                address, label_at = str(token.attrs["href"]), len(spans)
        elif token.nesting == -1:
            styles.pop()
            label = "".join(text for text, _ in spans[label_at:]) if token.tag == "a" else None
            if label is not None and address not in ("", label, f"mailto:{label}"):
                spans.append((f" ({address})", "muted"))
        elif token.type == "image":
            spans += [(f"[image: {token.content}]", style), (f" ({token.attrs['src']})", "muted")]
        elif token.type == "code_inline":
            spans.append((token.content, f"{style} code accent"))
        else:
            spans.append(("\n" if token.tag == "br" else token.content, style))
    return spans


def _groups(tokens: Sequence[Token]) -> list[Sequence[Token]]:
    """Each outermost element, with all that is inside it."""
    groups, start, depth = [], 0, 0
    for index, token in enumerate(tokens):
        depth += token.nesting
        if depth == 0:
            groups.append(tokens[start : index + 1])
            start = index + 1
    return groups


def _indent(rows: list[Row], lead: Spans, hang: Spans) -> list[Row]:
    return [
        Row(row.body, (hang if index else lead) + row.lead, row.fill, row.joint)
        for index, row in enumerate(rows or [Row()])
    ]


class Renderer:
    def __init__(self, width: int) -> None:
        self.width = width
        self.columns: list[int] = []  # the last table's widths, before fitting them to the screen
        self.least_columns: list[int] = []  # for a table that is drawn in parts

    def render(self, tokens: Sequence[Token]) -> list[Row]:
        """Every element begins with a blank row."""
        rows = []
        for group in _groups(tokens):
            rows += [Row(), *_indent(self._element(group, self.width - 2), INDENT, INDENT)]
        return rows

    def _children(self, tokens: Sequence[Token], width: int) -> list[Row]:
        rows: list[Row] = []
        tight = True
        for group in _groups(tokens[1:-1]):
            rows += [] if tight else [Row()]
            rows += self._element(group, width)
            tight = group[0].hidden
        return rows

    def _element(self, tokens: Sequence[Token], width: int) -> list[Row]:
        token = tokens[0]
        match token.type:
            case "paragraph_open":
                return wrap(_inline(tokens[1].children or ()), width)
            case "heading_open":
                style = _HEADINGS.get(token.tag, "bold")
                return wrap(_inline(tokens[1].children or (), style), width)
            case "fence" | "code_block":
                return self._code(token, width)
            case "blockquote_open":
                bar = _BAR if width > NARROWEST_COLUMN else ()
                return _indent(self._children(tokens, width - cells(bar)), bar, bar)
            case "bullet_list_open" | "ordered_list_open":
                return self._list(tokens, width)
            case "table_open":
                return self._table(tokens, width)
            case _:
                return [Row(lead=(("─" * width, "faint"),))]

    def _code(self, token: Token, width: int) -> list[Row]:
        language = shorten(one_line(token.info).partition(" ")[0], width - 1)
        edge = ((" ", "code"),)
        label = [Row(lead=(*edge, (language, "code muted italic")), fill="code", joint="")]
        code = code_rows(token.content, language, width, edge, "code") if token.content else []
        return label + code if language else code

    def _list(self, tokens: Sequence[Token], width: int) -> list[Row]:
        ordered = tokens[0].tag == "ol"
        rows: list[Row] = []
        loose = any(
            t.type == "paragraph_open" and t.level == tokens[0].level + 2 and not t.hidden
            for t in tokens
        )
        for number, item in enumerate(_groups(tokens[1:-1]), int(tokens[0].attrs.get("start", 1))):
            typed = f"{number}. " if ordered else "- "
            bullet = typed if ordered else "• "
            if width - len(bullet) < NARROWEST_COLUMN - 1:
                bullet = ""
            space = " " * len(bullet)
            inner = self._children(item, width - len(bullet)) or [Row()]
            # A copy keeps the markers and the nesting.
            inner = [
                row._replace(joint=f"\n{space if index else typed}{row.joint[1:]}")
                if row.joint.startswith("\n") and row.body and not row.fill
                else row
                for index, row in enumerate(inner)
            ]
            rows += [Row()] if rows and loose else []
            rows += _indent(inner, ((bullet, "muted"),), ((space, ""),))
        return rows

    def _table(self, tokens: Sequence[Token], width: int) -> list[Row]:
        table: list[list[list[Span]]] = []
        for token in tokens:
            if token.type == "tr_open":
                table.append([])
            elif token.type == "inline":
                table[-1].append(_inline(token.children or (), "" if table[1:] else "bold"))
        aligns = [str(t.attrs.get("style", "")) for t in tokens if t.type == "th_open"]
        wanted = [max(2, *map(cells, column)) for column in zip(*table, strict=True)]
        if len(self.least_columns) == len(wanted):
            wanted = list(map(max, wanted, self.least_columns))
        self.columns = wanted
        room = width - COLUMN_GAP * (len(wanted) - 1)
        if sum(min(size, NARROWEST_COLUMN) for size in wanted) > room:
            return _records(table, width)
        widths = _share(wanted, room)
        rule = (" " * COLUMN_GAP).join("─" * size for size in widths)
        head, *body = (_table_row(cells_, widths, aligns) for cells_ in table)
        gap = [Row(joint="")] if widths != wanted else []  # tells wrapped rows apart
        rows = [row for index, record in enumerate(body) for row in (gap if index else []) + record]
        return [*head, Row(lead=((rule, "faint"),), joint=""), *rows]


def _share(wanted: list[int], room: int) -> list[int]:
    """Narrow columns get what they want, and the wide ones share the rest."""
    widths = list(wanted)
    for done, index in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        widths[index] = min(wanted[index], room // (len(wanted) - done))
        room -= widths[index]
    return widths


def _table_row(record: list[list[Span]], widths: list[int], aligns: list[str]) -> list[Row]:
    rows = []
    for parts in zip_longest(*map(wrap, record, widths), fillvalue=Row()):
        body: list[Span] = []
        owed = 0
        for part, width, align in zip(parts, widths, aligns, strict=True):
            spare = width - cells(part.body)
            before = spare if "right" in align else spare // 2 if "center" in align else 0
            if part.body:
                body += [(" " * (owed + before), ""), *part.body]
                owed = -before - cells(part.body)
            owed += width + COLUMN_GAP
        rows.append(Row(tuple(span for span in body if span[0])))
    return rows


def _records(table: list[list[list[Span]]], width: int) -> list[Row]:
    """Too many columns for the screen: each cell gets a line, after its heading."""
    head, *body = table
    rows: list[Row] = []
    for record in body or [[[] for _ in head]]:
        rows += [Row()] if rows else []
        for title, cell in zip(head, record, strict=True):
            rows += wrap([*title, (": ", "muted"), *cell], width)
    return rows
