"""Follows a template's values through its script, to every place where one would be run."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from tree_sitter import Node

from tui.runtime.bash import programs
from tui.runtime.bash.guards import POSITIONAL, SEARCHERS, Guard, Origins, expanded_in
from tui.runtime.bash.programs import ASSIGNMENT, code_in, invocations, split_options
from tui.runtime.bash.syntax import (
    SimpleCommand,
    Word,
    ancestors,
    commands_in,
    parse,
    source,
    unquote,
    walk,
)

_ASSIGNS = re.compile(r"(?:\$\{)?([A-Za-z_]\w*)(?:\[.*?\])?[:+]?=")  # also ${name:=default}
_ARITHMETIC_TESTS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_RUN_VARIABLE = re.compile(
    r"BASH_ENV|PS[0-4]|PROMPT_COMMAND|PATH|SHELL|S?RANDOM|OPTIND|HISTCMD|LD_PRELOAD|LD_AUDIT"
    r"|DYLD_INSERT_LIBRARIES|(GIT_|MAN)?(PAGER|EDITOR)|VISUAL|BROWSER|LESSOPEN|NODE_OPTIONS"
    r"|GIT_(SSH|SSH_COMMAND|EXTERNAL_DIFF|ASKPASS|SEQUENCE_EDITOR)|PERL5OPT|RUBYOPT|MAKEFLAGS"
)
_SED_LINES = re.compile(r"(\$\{koda\w+\}|[\d,+$;pdq])+[pdq]")  # as in sed -n '{first},{last}p'
_TAKE_ONLY_TEXT = (*SEARCHERS, "echo", "printf")
_READERS = ("read", "mapfile", "readarray")
_READ_VALUED = "-d -i -n -N -O -p -s -u"
_AS_ARITHMETIC = "would be run as code: the shell evaluates arithmetic and array subscripts"
_AS_NAME = "would name a variable, and the shell runs a subscript in such a name as code"


class Misplaced(Exception):
    def __init__(self, name: str, reason: str) -> None:
        self.name, self.reason = name, reason


class Flow:
    """Order is ignored: a variable that ever holds a value is taken to hold it everywhere."""

    def __init__(self, root: Node, origins: Origins, depth: int = 0) -> None:
        self._depth = depth
        self._nodes = list(walk(root))
        self._commands = {command.node: command for command in commands_in(root)}
        self._origins = {variable: set(names) for variable, names in origins.items()}
        self._line_numbers: set[Word] = set()
        self._functions = {
            source(name)
            for node in self._nodes
            if node.type == "function_definition" and (name := node.child_by_field_name("name"))
        }

    def check(self) -> tuple[Guard, ...]:
        """Raises Misplaced, or returns what is left to check when the values are known."""
        if not self._origins:
            return ()
        self._spread()
        guards: list[Guard] = []
        for node in self._nodes:
            self._check_syntax(node)
        for command in self._commands.values():
            guards += self._check_command(command)
        for variable, names in self._origins.items():
            if _RUN_VARIABLE.fullmatch(variable):
                _reject(names, f"would be run as code, or choose what is run, through {variable}")
        return tuple(guards)

    def _held(self, nodes: Iterable[Node]) -> set[str]:
        """The arguments whose values may be in what these nodes expand to."""
        names: set[str] = set()
        for node in nodes:
            text = source(node)
            for inner in walk(node):
                if inner.type in ("raw_string", "ansi_c_string"):
                    text = text.replace(source(inner), "''", 1)
            names |= expanded_in(text, self._origins)
        return names

    def _in(self, words: Iterable[Word]) -> set[str]:
        return self._held(word.node for word in words)

    def _evaluated(self, nodes: Sequence[Node]) -> set[str]:
        """In arithmetic, a variable's bare name is enough."""
        bare = (name for node in nodes for name in re.findall(r"[A-Za-z_]\w*", source(node)))
        return self._held(nodes).union(*(self._origins.get(name, ()) for name in bare))

    @property
    def _positional(self) -> set[str]:
        return self._origins.get(POSITIONAL, set())

    def _piped_to(self, reader: Node) -> set[str]:
        feeds = list(self._commands[reader].redirects) if reader in self._commands else []
        for node in ancestors(reader):
            if (parent := node.parent) is None:
                break
            if parent.type == "pipeline":
                feeds += (n for n in parent.children if n.end_byte <= node.start_byte)
            elif parent.type == "redirected_statement" and node.type not in ("pipeline", "list"):
                feeds += (n for n in parent.children if n.start_byte >= node.end_byte)
            elif parent.type == "heredoc_redirect" and node.type == "pipeline":  # cat <<E | sh
                feeds += (n for n in parent.children if n.type == "heredoc_body")
            elif parent.type == "process_substitution" and source(parent).startswith(">"):
                feeds += [n for n in ancestors(parent) if n.parent][-1:]
        return self._held(n for n in feeds if not re.match(r"[\d&]?>", source(n)))

    def _spread(self) -> None:
        assigning = [node for node in self._nodes if any(self._assignments(node))]
        growing = True
        while growing:
            growing = False
            for node in assigning:
                for variable, names in self._assignments(node):
                    if not names <= self._origins.get(variable, set()):
                        self._origins.setdefault(variable, set()).update(names)
                        growing = True

    def _assignments(self, node: Node) -> Iterator[tuple[str, set[str]]]:
        if node.type == "for_statement" and (target := node.child_by_field_name("variable")):
            values = node.children_by_field_name("value")
            yield source(target), self._held(values) if values else self._positional
        elif node.type in ("variable_assignment", "concatenation", "string", "expansion"):
            # Any word of the form NAME=value counts, because env and export accept one too.
            if (assigned := _ASSIGNS.match(unquote(node))) and not self._is_only_text(node):
                read = self._piped_to(node) if "$(" in source(node) else set()
                yield assigned[1], self._held([node]) | read
        elif command := self._commands.get(node):
            for call in invocations(command.words):
                name = call[0].text
                if name == "set" or name in self._functions:
                    yield POSITIONAL, self._in(call)
                elif name in _READERS:
                    for variable in ("REPLY", "MAPFILE", *(word.text for word in call[1:])):
                        yield variable, self._piped_to(node)
                elif name == "getopts":
                    yield "OPTARG", self._in(call) | self._positional
                elif name == "printf":
                    for _, word in split_options(call[1:], "-v")[0]:
                        yield word.text.removeprefix("-v"), self._in(call)

    def _is_only_text(self, node: Node) -> bool:
        command = self._commands.get(node.parent) if node.parent else None
        if not command or node.type == "expansion" or Word(node) not in command.words:
            return False
        return command.words[0].program in _TAKE_ONLY_TEXT

    def _check_syntax(self, node: Node) -> None:
        children, text = node.children, source(node)
        match node.type:
            case "arithmetic_expansion" | "compound_statement" if not text.startswith("{"):
                _reject(self._evaluated([node]), _AS_ARITHMETIC)
            case "c_style_for_statement":
                _reject(self._evaluated(children[:-1]), _AS_ARITHMETIC)
            case "subscript":
                _reject(self._evaluated(children[1:]), _AS_ARITHMETIC)
            case "array" | "heredoc_body":
                inside = r"\[[^]]*\]\+?=" if node.type == "array" else r"\$\(\(.*?\)\)|\$\[.*?\]"
                for name in re.findall(r"\w+", " ".join(re.findall(inside, text, re.DOTALL))):
                    _reject(self._origins.get(name, set()), _AS_ARITHMETIC)
            case "expansion" if text.startswith("${!") or text.endswith("@P}"):
                if not text.endswith(("[@]}", "[*]}")):
                    _reject(self._held([node]), _AS_NAME)
            case "expansion" if len(children) > 2 and children[2].type == ":":
                _reject(self._evaluated(children[3:]), _AS_ARITHMETIC)
            case "test_operator" if text in ("-v", "-R") and node.next_sibling:
                _reject(self._held([node.next_sibling]), _AS_NAME)
            case "test_operator" if text in _ARITHMETIC_TESTS:
                test = next((n for n in ancestors(node) if n.type == "test_command"), node)
                if source(test).startswith("[["):
                    sides = [_edge(node.prev_sibling, -1), _edge(node.next_sibling, 0)]
                    reason = f"would be run as code by {text} in [[ ]]. Use single brackets"
                    _reject(self._evaluated([side for side in sides if side]), reason)
            case "declaration_command" | "unset_command":
                self._check_declaration(children)
            case "file_redirect" if re.match(r"\d*[<>]&", text):
                held = self._held(node.children_by_field_name("destination")[:1])
                _reject(held, "would be run as code: bash expands it twice after >&. Use &>")

    def _check_declaration(self, parts: Sequence[Node]) -> None:
        plain = [part for part in parts if part.type != "variable_assignment"]
        _reject(self._held(n for n in plain if not ASSIGNMENT.match(unquote(n))), _AS_NAME)
        flags = "".join(source(part) for part in plain if source(part).startswith("-"))
        if {"i", "n"} & set(flags) and parts[0].type not in ("unset", "export"):
            _reject(self._evaluated(parts), _AS_ARITHMETIC if "i" in flags else _AS_NAME)
        if {"a", "A"} & set(flags):
            scalars = (part for part in parts if all(n.type != "array" for n in part.children))
            _reject(self._held(scalars), _AS_ARITHMETIC)

    def _check_command(self, command: SimpleCommand) -> Iterator[Guard]:
        words = command.words
        calls = list(invocations(words))
        piped = self._piped_to(command.node)
        for call in calls:
            _reject(self._in(call[:1]), "would be run as code: it stands where the program goes")
            self._check_call(call, piped)
            if call[0].program == "xargs":
                self._check_xargs(call, piped)
        # An unknown program may be a wrapper too, and `sh -c` means the same behind any of them.
        if calls and calls[-1][0].program not in _TAKE_ONLY_TEXT:
            for start, word in enumerate(words[1:-1], 1):
                if programs.is_interpreter(word) and re.fullmatch(
                    r"-\w*[ce]|--eval", words[start + 1].text
                ):
                    self._check_call(words[start:], set())
        for word in words:
            if self._in([word]) and "substitution" not in word.node.type:
                owner = next(call for call in reversed(calls) if word in call)
                before = [earlier.text for earlier in owner[: owner.index(word)]]
                is_number = word in self._line_numbers
                yield Guard(owner[0].program, before, word.text, self._origins, is_number)

    def _check_call(self, call: Sequence[Word], piped: set[str]) -> None:
        name, code = call[0].program, code_in(call)
        advice = (
            ". Spell out the code or script, and pass the value after it or in a variable"
            if programs.is_interpreter(call[0])
            else ""
        )
        if name == "sed":
            self._line_numbers.update(w for w in code.words if _SED_LINES.fullmatch(w.text))
        run = (word for word in code.words if word not in self._line_numbers)
        _reject(self._in(run), f"would be run as code by {name}{advice}")
        if code.from_stdin:
            _reject(piped, f"would be run as code: {name} runs what it reads from its input")
        if self._depth < programs.MAX_NESTED_SHELLS and (script := programs.shell_script(call)):
            passed = {POSITIONAL: self._in(call[1:])} if name in programs.SHELLS else {}
            Flow(parse(script), self._origins | passed, self._depth + 1).check()
        if name == "let":
            _reject(self._evaluated([word.node for word in call]), _AS_ARITHMETIC)
        elif name in (*_READERS, "getopts"):
            operands = split_options(call[1:], _READ_VALUED if name == "read" else "")[1]
            _reject(self._in(operands[:2] if name == "getopts" else operands), _AS_NAME)
        elif name in ("declare", "typeset", "local", "export", "readonly", "unset"):
            _reject(self._in(call), _AS_NAME)  # behind `command` or `builtin`
        elif name in ("printf", "test", "[", "wait"):
            flag = "-p" if name == "wait" else "-v"
            _reject(self._in(b for a, b in pairwise(call) if a.text == flag), _AS_NAME)
            if name == "printf":
                layout = split_options(call[1:], "-v")[1][:1]
                _reject(self._in(layout), "would be read as printf's format. Pass it after a %s")

    def _check_xargs(self, call: Sequence[Word], piped: set[str]) -> None:
        """xargs turns its input into arguments, at the end or wherever the marker of -I stands."""
        inner = programs.wrapped(call) or []
        options, _ = split_options(call[1 : len(call) - len(inner)], "-I -J", anywhere=True)
        markers = [
            word.text.removeprefix(flag).removeprefix("=") or "{}"
            for flag, word in options
            if flag in ("-I", "-J", "--replace")
        ]
        for started in invocations(inner):
            code = code_in(started)
            run = [started[0], *code.words]
            filled = any(marker in word.text for word in run for marker in markers or ["{}"])
            if filled or code.from_stdin or programs.wrapped(started) == []:
                _reject(piped, f"would be run as code by {started[0].program}, through xargs")


def _reject(names: set[str], reason: str) -> None:
    if names:
        raise Misplaced(min(names), reason)


def _edge(node: Node | None, side: int) -> Node | None:
    """The operand that touches an operator; the grammar groups `a && b -eq c` from the left."""
    while node and node.type in ("binary_expression", "unary_expression"):
        node = node.children[side]
    return node
