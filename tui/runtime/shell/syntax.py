"""Reads shell text into commands and words."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BACKSLASHED = re.compile(r"\\(.)", re.DOTALL)
_BACKSLASHED_IN_QUOTES = re.compile(r'\\([$`"\\])')


@cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


def parse(script: str | bytes) -> Node:
    data = script.encode(errors="replace") if isinstance(script, str) else script
    return Parser(_bash()).parse(data).root_node


def source(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def walk(root: Node) -> Iterator[Node]:
    """In source order, and without recursion: a chain of `&&` nests as deep as it is long."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(reversed(node.children))


def ancestors(node: Node) -> Iterator[Node]:
    """From the node itself outwards."""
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
    text: str
    node: Node

    @property
    def program(self) -> str:
        return self.text.rpartition("/")[2]


def words_of(command: Node) -> list[Word]:
    """The program and its arguments, for a node of type `command`."""
    nodes = command.children_by_field_name("name") + command.children_by_field_name("argument")
    for redirect in redirects_of(command):
        # The grammar files the `b` of `a >log b` under the redirection.
        nodes += redirect.children_by_field_name("destination")[1:]
        nodes += redirect.children_by_field_name("argument")
    return [Word(unquote(node), node) for node in nodes]


def redirects_of(command: Node) -> list[Node]:
    """The grammar hangs those of `a | b >log` on the whole pipeline; they belong to `b`."""
    found: list[Node] = []
    for node in ancestors(command):
        if node.type == "redirected_statement" or node == command:
            found += (child for child in node.children if child.type.endswith("_redirect"))
        elif node.type not in ("pipeline", "list") or node.end_byte > max(
            part.end_byte for part in (command, *found)
        ):
            break
    return found + [inner for outer in found for inner in outer.children_by_field_name("redirect")]


def commands_in(root: Node) -> Iterator[Node]:
    return (node for node in walk(root) if node.type == "command")
