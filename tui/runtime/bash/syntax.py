"""Reads shell text into commands and words."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BACKSLASHED = re.compile(r"\\(.)", re.DOTALL)
_BACKSLASHED_IN_QUOTES = re.compile(r'\\([$`"\\])')
_VARIABLE = re.compile(r"\$\{?([A-Z]+)(?:\}|:?-[^{}]*\})?")


@cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


def parse(script: str | bytes) -> Node:
    data = script.encode(errors="replace") if isinstance(script, str) else script
    return Parser(_bash()).parse(data).root_node


def source(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def walk(root: Node) -> Iterator[Node]:
    """Yields nodes in source order. It avoids recursion, since a long `&&` chain nests deeply."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(reversed(node.children))


def ancestors(node: Node) -> Iterator[Node]:
    """Yields the node itself, and then each node that contains it."""
    current: Node | None = node
    while current is not None:
        yield current
        current = current.parent


def unquote(node: Node) -> str:
    """A word with its quoting removed. Expansions stay as they are written."""
    text = source(node)
    match node.type:
        case "word":
            return _BACKSLASHED.sub(r"\1", text)
        case "raw_string":
            return text[1:-1]
        case "ansi_c_string":
            return text[2:-1]
        case "string":
            return _BACKSLASHED_IN_QUOTES.sub(r"\1", text[1:-1])
        case "concatenation" | "command_name":
            return "".join(map(unquote, node.children))
    return text


@dataclass(frozen=True)
class Word:
    node: Node

    @cached_property
    def text(self) -> str:
        return unquote(self.node)

    @property
    def program(self) -> str:
        """The name without its folder. `$PYTHON` counts as python, and `$SHELL` as a shell."""
        variable = _VARIABLE.fullmatch(self.text)
        return variable[1].lower() if variable else self.text.rpartition("/")[2]


@dataclass(frozen=True)
class SimpleCommand:
    node: Node
    words: list[Word]  # the program and its arguments
    redirects: list[Node]


def commands_in(root: Node) -> Iterator[SimpleCommand]:
    """Yields every command, however deep it is in pipelines, functions and substitutions."""
    trailing: dict[Node, list[Node]] = {}
    for node in walk(root):
        if node.type == "redirected_statement" and (owner := node.child_by_field_name("body")):
            # The grammar hangs the redirection of `a | b >log` on the pipeline; it belongs to `b`.
            while owner.type in ("pipeline", "list", "negated_command"):
                owner = owner.children[-1]
            trailing[owner] = _redirects(node)
        elif node.type == "command":
            redirects = _redirects(node) + trailing.get(node, [])
            parts = node.children_by_field_name("name") + node.children_by_field_name("argument")
            for redirect in redirects:  # and it files the `b` of `a >log b` under the redirection
                parts += redirect.children_by_field_name("destination")[1:]
                parts += redirect.children_by_field_name("argument")
            yield SimpleCommand(node, [Word(part) for part in parts], redirects)


def _redirects(node: Node) -> list[Node]:
    found = [child for child in node.children if child.type.endswith("_redirect")]
    return found + [inner for outer in found for inner in outer.children_by_field_name("redirect")]
