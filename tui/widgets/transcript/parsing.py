"""markdown-it, set up for text that is shown as it arrives, and of which nothing may be lost."""

import re

from markdown_it import MarkdownIt, rules_block, rules_inline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import escapedSplit, getLine
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

BRACKET_LIMIT = 300  # a paragraph with more is plain text: each costs a search for its link
DEEPEST_LEVEL = 40  # a quote is one level and a list two; deeper markers are plain text

# Models write paths, globs and formulas outside backticks. CommonMark would read the marks in
# these as emphasis or escapes, and drop them.
_DUNDER = re.compile(r"__[a-z][a-z0-9]*(?:_[a-z0-9]+)*__(?!_)")  # __init__
_NEVER_OPENS = re.compile(
    r"(?<=[A-Za-z0-9)\]])\*"  # a*b*c
    r"|(?<=[/.\\])_"  # pkg/_private_
    r"|(?<=[/.=\\])\*++(?![^\W_])"  # src/**/
    r"|\*[./]|\*\*/\*"  # *.py
)
_NEVER_CLOSES = re.compile(
    r"\*[A-Za-z0-9]"  # x*y
    r"|_++(?:\.\w|[/(])"  # _name_.py
    r"|(?<=[/.])\*++[/.]\S"  # lib/**/x
)
_ESCAPE = re.compile(r"\\[*_`\[\]|~#<>!&+\n-]|(?<=\d)\\[.)]\s")


class _Parser(MarkdownIt):
    def normalizeLink(self, url: str) -> str:  # noqa: N802
        return url  # shown and never opened, so there is nothing to escape


def _too_deep(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """At the parser's own limit, it drops the text."""
    return state.level >= DEEPEST_LEVEL and rules_block.paragraph(state, start, end, silent)


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """The last column takes a row's extra cells, as from `int | None`. The parser drops them."""
    first = len(state.tokens)
    if "|" not in getLine(state, start) or not rules_block.table(state, start, end, silent):
        return False
    rows: dict[int, list[Token]] = {}
    for token in state.tokens[first:]:
        if token.type == "inline" and token.map:
            rows.setdefault(token.map[0], []).append(token)
    for line, kept in rows.items():
        written = escapedSplit(getLine(state, line).strip().removeprefix("|"))
        if "".join(written[len(kept) :]).strip():
            kept[-1].content = "|".join(written[len(kept) - 1 :]).removesuffix("|").strip()
    return True


def _emphasis(state: StateInline, silent: bool) -> bool:
    start, first = state.pos, len(state.delimiters)
    if not silent and (dunder := _DUNDER.match(state.src, start, state.posMax)):
        state.pending, state.pos = state.pending + dunder[0], dunder.end()
        return True
    if not rules_inline.emphasis.tokenize(state, silent):
        return False
    opens, closes = (not never.match(state.src, start) for never in (_NEVER_OPENS, _NEVER_CLOSES))
    for delimiter in state.delimiters[first:]:
        delimiter.open, delimiter.close = delimiter.open and opens, delimiter.close and closes
    return True


def _escape(state: StateInline, silent: bool) -> bool:
    """A backslash stays unless it escapes a character that Markdown would act on."""
    return bool(_ESCAPE.match(state.src, state.pos)) and rules_inline.escape(state, silent)


def _inline(state: StateCore) -> None:
    for token in state.tokens:
        if token.type == "inline" and token.content.count("[") > BRACKET_LIMIT:
            token.children = [Token("text", "", 0, content=token.content)]
        elif token.type == "inline":
            token.children = state.md.inline.parse(token.content, state.md, state.env, [])


# A link definition would change text far above it, which has been drawn already.
_PARSER = _Parser("js-default").disable("reference")
_PARSER.block.ruler.before("table", "too_deep", _too_deep)
_PARSER.block.ruler.at("table", _table, {"alt": ["paragraph"]})
_PARSER.inline.ruler.at("emphasis", _emphasis)
_PARSER.inline.ruler.at("escape", _escape)
_PARSER.core.ruler.at("inline", _inline)
_PARSER.parse("*x*")  # its chains of rules are built on first use, which two threads can't share


def parse(source: str) -> list[Token]:
    # The parser would count a lone carriage return as a line.
    return _PARSER.parse(source.replace("\r\n", "\n").replace("\r", "␍"))


def code_blocks(source: str) -> list[str]:
    tokens = parse(source) if any(mark in source for mark in ("```", "~~~", "    ", "\t")) else []
    return [t.content.removesuffix("\n") for t in tokens if t.type in ("fence", "code_block")]
