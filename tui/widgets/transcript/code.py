"""Source code as highlighted rows."""

import re
from functools import cache, lru_cache
from typing import Any

from tui.widgets.transcript.rows import Row, Span, Spans, lines_of, wrap

# Past these, code is shown whole but without colours: lexing would hold up the keyboard.
HIGHLIGHT_LIMIT = 60_000
HIGHLIGHT_LINE_LIMIT = 1_000

_STYLES = (
    ("Token.Comment.Preproc", "keyword"),
    ("Token.Comment", "comment"),
    ("Token.Keyword", "keyword"),
    ("Token.Operator.Word", "keyword"),
    ("Token.Name.Tag", "keyword"),
    ("Token.Name.Function", "name"),
    ("Token.Name.Class", "name"),
    ("Token.Name.Decorator", "name"),
    ("Token.Literal.String", "string"),
    ("Token.Literal.Number", "number"),
    ("Token.Generic.Inserted", "success"),
    ("Token.Generic.Deleted", "error"),
    ("Token.Generic.Heading", "bold"),
    ("Token.Generic.Subheading", "keyword"),
    ("Token.Generic.Prompt", "muted"),
)


@cache
def _style(token: object) -> str:
    return next((style for prefix, style in _STYLES if str(token).startswith(prefix)), "")


@cache
def _aliases() -> dict[str, str]:
    """Pygments' own look-up scans every installed package each time that a name is unknown."""
    from pygments.lexers import get_all_lexers

    lexers = [lexer for lexer in get_all_lexers(plugins=False) if lexer[1]]
    by_ending = {
        pattern.removeprefix("*.").lower(): aliases[0]
        for _, aliases, patterns, _ in reversed(lexers)
        for pattern in patterns
    }
    return by_ending | {alias: alias for _, aliases, _, _ in lexers for alias in aliases}


@lru_cache(64)
def _lexer(language: str) -> Any:
    from pygments.lexers import get_lexer_by_name

    alias = _aliases().get(language.lower())
    return alias and get_lexer_by_name(alias)


@lru_cache(8)  # a finished block is drawn again until the one after it is under way
def highlight(code: str, language: str) -> Spans:
    """`language` is a name or a file ending. The spans add up to exactly `code`."""
    affordable = (
        len(code) <= HIGHLIGHT_LIMIT and max(map(len, code.split("\n"))) <= HIGHLIGHT_LINE_LIMIT
    )
    if not (code and affordable and language not in ("", "text") and (lexer := _lexer(language))):
        return ((code, ""),)
    spans: list[Span] = []
    for _, token, text in lexer.get_tokens_unprocessed(code + "\n"):
        style = _style(token)
        if spans and spans[-1][1] == style:
            text = spans.pop()[0] + text
        if text:
            spans.append((text, style))
    # A few lexers drop or rewrite text, and an approval must show exactly what will run.
    if "".join(text for text, _ in spans) != code + "\n":
        return ((code, ""),)
    text, style = spans.pop()
    return (*spans, (text[:-1], style))


def highlight_part(code: str, language: str) -> list[Spans]:
    """The lines of a hunk. One that starts inside a docstring would be coloured inside out."""
    first = re.search(r'(?m)^(.*?)"""(.*)$', code)
    closes = first and not first[2].strip() and not re.search(r"[=(,:\[]\s*[a-zA-Z]?$", first[1])
    # Alone on a line below a colon, the quotes open a docstring.
    if not (first and closes) or code[: first.start()].rstrip().endswith(":"):
        return list(lines_of(highlight(code, language)))
    return list(lines_of(highlight(f'"""\n{code}', language)))[1:]


def code_rows(code: str, language: str, width: int, lead: Spans = (), fill: str = "") -> list[Row]:
    return wrap(highlight(code.removesuffix("\n"), language), width, lead, fill=fill)
