"""Follows a template's values through its script, to every place where one would be run."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from tree_sitter import Node

from tui.runtime.frozen import frozen
from tui.runtime.shell import programs
from tui.runtime.shell.programs import ASSIGNMENT, code_in, invocations, split_options
from tui.runtime.shell.syntax import (
    SimpleCommand,
    Word,
    ancestors,
    commands_in,
    parse,
    source,
    unquote,
    walk,
)

Origins = Mapping[str, set[str]]  # a shell variable, and the arguments that may be in it

_POSITIONAL = "@"
_EXPANSION = re.compile(r"\$\{?!?([A-Za-z_]\w*|[\d@*])\}?")
_ARITHMETIC_TESTS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_RUN_VARIABLE = re.compile(
    r"BASH_ENV|PS[0-4]|PROMPT_COMMAND|PATH|SHELL|S?RANDOM|OPTIND|HISTCMD|LD_PRELOAD|LD_AUDIT"
    r"|DYLD_INSERT_LIBRARIES|(GIT_|MAN)?(PAGER|EDITOR)|VISUAL|BROWSER|LESSOPEN|NODE_OPTIONS"
    r"|GIT_(SSH|SSH_COMMAND|EXTERNAL_DIFF|ASKPASS|SEQUENCE_EDITOR)|PERL5OPT|RUBYOPT|MAKEFLAGS"
)
_SED_LINES = re.compile(r"(\$\{koda\w+\}|[\d,+$;pdq])+[pdq]")  # as in sed -n '{first},{last}p'
_TAKE_PROSE = ("echo", "git", "gh")  # none takes "- item" for options, as a script's getopts would
_READERS = ("read", "mapfile", "readarray")
_READ_VALUED = "-d -i -n -N -O -p -s -u"
_SEARCHERS = ("grep", "egrep", "fgrep", "rg")
_AS_ARITHMETIC = "would be run as code: the shell evaluates arithmetic and array subscripts"
_AS_NAME = "would name a variable, and the shell runs a subscript in such a name as code"


class Misplaced(Exception):
    def __init__(self, name: str, reason: str) -> None:
        self.name, self.reason = name, reason


def _variable(expansion: re.Match[str]) -> str:
    return _POSITIONAL if expansion[1] in "0123456789@*" else expansion[1]


@frozen
class Guard:
    """An argument of a program that is safe with most values, so each call is checked."""

    program: str
    word: str
    origins: Origins
    may_be_option: bool
    is_line_number: bool

    def check(self, values: Mapping[str, str]) -> None:
        used = [self.origins.get(_variable(found), ()) for found in _EXPANSION.finditer(self.word)]
        names = sorted({name for origin in used for name in origin})

        def worst(expansion: re.Match[str]) -> str:
            held = [values[name] for name in self.origins.get(_variable(expansion), ())]
            return max(held, key=lambda v: (v[:1] == "-", v[:2] != "- "), default=expansion[0])

        for name in names if self.is_line_number else ():
            if not re.fullmatch(r"[0-9]+", values[name]):
                raise ValueError(f"{name} must be a line number")
        option = "--" if self.word[0] == "-" else "-(?! )" if self.program in _TAKE_PROSE else "-"
        if self.may_be_option and re.match(option, _EXPANSION.sub(worst, self.word)):
            raise ValueError(
                f"{' or '.join(names)} would be read by {self.program} as an option. Give a value "
                "that doesn't start with - (./-name for a file); the user can allow such values "
                "by putting -- before the placeholder"
            )
        for name in names if self.program in ("make", "gmake") else ():
            if not re.fullmatch(r"[\w./:@+,-]*", values[name]):
                raise ValueError(f"make could run {name} as code. Use letters, digits and ./:@+,-_")


class Flow:
    """Order is ignored: a variable that ever holds a value is taken to hold it everywhere."""

    def __init__(self, root: Node, origins: Origins) -> None:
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
            for expansion in _EXPANSION.finditer(text):
                names |= self._origins.get(_variable(expansion), set())
        return names

    def _in(self, words: Iterable[Word]) -> set[str]:
        return self._held(word.node for word in words)

    def _evaluated(self, nodes: Sequence[Node]) -> set[str]:
        """In arithmetic, a variable's bare name is enough."""
        bare = (name for node in nodes for name in re.findall(r"[A-Za-z_]\w*", source(node)))
        return self._held(nodes).union(*(self._origins.get(name, ()) for name in bare))

    def _piped_to(self, command: SimpleCommand) -> set[str]:
        feeds = list(command.redirects)
        for node in ancestors(command.node):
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
        growing = True
        while growing:
            growing = False
            for node in self._nodes:
                for variable, names in self._assignments(node):
                    if not names <= self._origins.get(variable, set()):
                        self._origins.setdefault(variable, set()).update(names)
                        growing = True

    def _assignments(self, node: Node) -> Iterator[tuple[str, set[str]]]:
        if node.type in ("variable_assignment", "for_statement"):
            target = node.child_by_field_name("name") or node.child_by_field_name("variable")
            values = node.children_by_field_name("value")
            held = self._held(values)
            if node.type == "for_statement" and not values:
                held = self._origins.get(_POSITIONAL, set())
            if target:
                yield source(target).partition("[")[0], held
        elif command := self._commands.get(node):
            for call in invocations(command.words):
                name = call[0].text
                if name == "set" or name in self._functions:
                    yield _POSITIONAL, self._in(call)
                elif name in _READERS:
                    for variable in ("REPLY", "MAPFILE", *(word.text for word in call[1:])):
                        yield variable, self._piped_to(command)
                elif name == "printf" and len(call) > 2 and call[1].text == "-v":
                    yield call[2].text, self._in(call[3:])
                elif programs.wrapped(call):
                    for word in call:
                        if assignment := ASSIGNMENT.match(word.text):
                            yield assignment[1], self._in([word])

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
        piped = self._piped_to(command)
        for call in calls:
            _reject(self._in(call[:1]), "would be run as code: it stands where the program goes")
            self._check_call(call, piped)
            if call[0].program == "xargs":
                self._check_xargs(call, piped)
        # An unknown program may be a wrapper too, and `sh -c` means the same behind any of them.
        if calls and calls[-1][0].program not in (*_SEARCHERS, "echo", "printf"):
            for start, word in enumerate(words[1:-1], 1):
                if programs.is_interpreter(word) and re.fullmatch(
                    r"-\w*[ce]|--eval", words[start + 1].text
                ):
                    self._check_call(words[start:], set())
        for word in words:
            if self._in([word]) and "substitution" not in word.node.type:
                owner = next(call for call in reversed(calls) if word in call)
                before = [earlier.text for earlier in owner[: owner.index(word)]]
                name = owner[0].program
                option = _may_be_option(name, before, word.text)
                yield Guard(name, word.text, self._origins, option, word in self._line_numbers)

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
        if script := programs.shell_script(call):
            passed = {_POSITIONAL: self._in(call[1:])}
            Flow(parse(script), self._origins | passed).check()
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
        """Its input becomes arguments: at the end, or wherever the marker of -I stands."""
        inner = programs.wrapped(call) or []
        options, _ = split_options(call[1 : len(call) - len(inner)], "-I -J", anywhere=True)
        markers = [word.text.removeprefix(flag) for flag, word in options if flag in ("-I", "-J")]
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


def _may_be_option(program: str, before: Sequence[str], word: str) -> bool:
    if re.match(r"-[^$]", word):
        return False  # the template has named the option, and the value is only its argument
    if program == "printf" or (program in _SEARCHERS and before[-1] in ("-e", "--regexp")):
        return False
    return program == "find" or not {"--", "--end-of-options"} & set(before)
