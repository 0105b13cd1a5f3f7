"""A custom tool's command. The user writes its shape; the model's values never enter its text.

Each `{name}` becomes a quoted shell variable, and the values arrive as arguments of the shell.
"""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tree_sitter import Node

from tui.runtime.bash.flow import Flow, Misplaced
from tui.runtime.bash.guards import Guard, check_passable
from tui.runtime.bash.programs import code_in, invocations
from tui.runtime.bash.syntax import ancestors, commands_in, parse, source, walk

MAX_TEMPLATE_CHARACTERS = 20_000
MAX_TEMPLATE_COMMANDS = 200
MAX_TEMPLATE_WORDS = 1_000

_LONE = re.compile(r"(?:[\w-]+=)?(\{[A-Za-z_][\w-]*\})")
_CLOSED_EXPANSION = re.compile(r"\\.|\$\([^()]*\)|\$\{[^{}]*\}|`[^`]*`", re.DOTALL)


@dataclass(frozen=True)
class Template:
    command: str  # as the user wrote it
    script: str  # with variables in place of the placeholders
    variables: Mapping[str, str]  # for each argument, in order
    guards: tuple[Guard, ...]

    def check(self, values: Mapping[str, str]) -> None:
        """Raises ValueError, telling the model why these values can't be used."""
        for name, value in values.items():
            check_passable(value, name)
        for guard in self.guards:
            guard.check(values)

    def shell_arguments(self, values: Mapping[str, str]) -> list[str]:
        """Returns the shell's arguments. The script's own `$1` and `shift` can't see the values."""
        taken = "".join(f'{name}="$1"; shift; ' for name in self.variables.values())
        return ["-c", "--", taken + self.script, "sh", *(values[name] for name in self.variables)]

    def standalone(self, values: Mapping[str, str]) -> str:
        """Returns one command line that does the same, with the values filled in."""
        lines = [f"{held}={shlex.quote(values[name])}" for name, held in self.variables.items()]
        return "\n".join([*lines, self.script])

    def show(self, values: Mapping[str, str]) -> str:
        """Each value is one JSON string on one line, so none can pass for part of the command."""
        lines = [f"{{{n}}} = {json.dumps(values[n], ensure_ascii=False)}" for n in self.variables]
        return "\n".join([self.command, "", *lines]).rstrip("\n")


def compile_template(command: str, args: Sequence[str]) -> Template:
    """Raises ValueError, saying why, if some value could not be kept as plain data."""
    return _compile(command.replace("\r\n", "\n").strip(), tuple(args))


@lru_cache(maxsize=512)
def _compile(command: str, args: tuple[str, ...]) -> Template:
    if not command:
        raise ValueError("the command is empty")
    if _is_too_large(command):
        raise ValueError(
            f"the command is over {MAX_TEMPLATE_CHARACTERS:,} characters, {MAX_TEMPLATE_WORDS:,} "
            f"words or {MAX_TEMPLATE_COMMANDS} commands. Move it into a script"
        )
    check_passable(command, "the command")
    variables: dict[str, str] = {}
    for position, name in enumerate(args, 1):
        if name in variables:
            raise ValueError(f"args lists {name!r} twice")
        variables[name] = f"koda{position}_{name.replace('-', '_')}"
    try:
        script, unused = _substitute(command.encode(), variables)
        root = parse(script)
        guards = Flow(root, {held: {name} for name, held in variables.items()}).check()
    except Misplaced as fault:
        raise ValueError(f"{{{fault.name}}} {fault.reason}") from None
    _reject_undeclared(root, unused)
    if unused:
        name = unused[0]
        hint = f", without the $ of ${{{name}}}" if f"${{{name}}}" in command else ""
        raise ValueError(
            f"args lists {name!r}, which the command never uses. "
            f"Write {{{name}}} where its value belongs{hint}, or take it out of args"
        )
    if args and root.has_error:
        raise ValueError(
            "the command can't be read as shell syntax, so its values can't be placed safely. "
            "Check its quotes and brackets, or move it into a script"
        )
    return Template(command, script, variables, guards)


def _is_too_large(command: str) -> bool:
    """The limits exist because checking a template takes time quadratic in its size."""
    if len(command) > MAX_TEMPLATE_CHARACTERS:
        return True
    root = parse(command)
    steps = sum(node.type in ("command", "variable_assignment") for node in walk(root))
    words = sum(len(each.words) for each in commands_in(root))
    return steps > MAX_TEMPLATE_COMMANDS or words > MAX_TEMPLATE_WORDS


def _substitute(command: bytes, variables: Mapping[str, str]) -> tuple[str, list[str]]:
    """Returns the script, and the arguments that it leaves unused."""
    if not variables:
        return command.decode(), []
    placeholder = re.compile(rf"\{{({'|'.join(map(re.escape, variables))})\}}".encode())
    # With plain words of the same length in their place, the tree shows how each one is quoted.
    root = parse(placeholder.sub(lambda found: b"_" * len(found[0]), command))
    unused = dict(variables)

    def replace(found: re.Match[bytes]) -> bytes:
        name = found[1].decode()
        leaf = root.descendant_for_byte_range(found.start(), found.start() + 1) or root
        reference = _reference(name, f"${{{variables[name]}}}", leaf, command[: found.start()])
        if reference is None:
            return found[0]
        unused.pop(name, None)
        return reference.encode()

    return placeholder.sub(replace, command).decode(), list(unused)


def _is_escaping(text: bytes) -> bool:
    return (len(text) - len(text.rstrip(b"\\"))) % 2 == 1


def _reference(name: str, variable: str, leaf: Node, before: bytes) -> str | None:
    """Returns shell text that expands to exactly the value, or None if this is no placeholder."""
    quoting = _quoting(name, leaf, before)
    backslash = "\\" if _is_escaping(before) else ""  # it was literal before `{`; keep it so
    match quoting:
        case "comment":
            return None
        case "raw_string":
            return f"'\"{variable}\"'"
        case "ansi_c_string":
            # Spelt as \x5c, as the grammar takes the end of $'\\' for an escaped quote.
            return f"{'x5c' if backslash else ''}'\"{variable}\"$'"
    if before.endswith(b"$") and not _is_escaping(before[:-1]):
        return None  # the shell's own ${name}
    if quoting in ("string", "heredoc_body"):
        return backslash + variable
    if backslash:
        raise Misplaced(name, "follows a backslash. Remove it, or write two for a literal one")
    if re.search(rb"\{\w+\.\.\Z", before):
        raise Misplaced(name, "can't end a {1..n} range, which takes no values. Use seq")
    return f'"{variable}"'


def _quoting(name: str, leaf: Node, before: bytes) -> str:
    """The type of the innermost node that decides how text is quoted at this place."""
    quoting = ""
    for node in ancestors(leaf):
        match node.type:
            case "heredoc_start" | "heredoc_end":
                raise Misplaced(name, "can't be the delimiter of a here-document")
            case "heredoc_body":
                _check_here_document(name, node, before[node.start_byte :].decode())
            case "command_substitution" if re.match(r"`.*\\", source(node), re.DOTALL):
                raise Misplaced(name, "is in backticks with a backslash. Write $(...) instead")
            case "expansion" if quoting in ("", "raw_string", "ansi_c_string", "string"):
                operator = node.child_by_field_name("operator")
                is_default = operator and operator.type in (":-", "-", ":+", "+")
                if not is_default or quoting.endswith("_string"):
                    raise Misplaced(name, "would be read inside ${...} as a pattern or as code")
            case "variable_name" if node.parent and node.parent.type == "variable_assignment":
                raise Misplaced(name, "would name a variable, which can make it run as code")
        if node.type in (
            *("comment", "raw_string", "ansi_c_string", "string", "heredoc_body"),
            *("expansion", "command_substitution", "process_substitution"),
        ):
            quoting = quoting or node.type
    return quoting


def _check_here_document(name: str, body: Node, before: str) -> None:
    siblings = body.parent.children if body.parent else []
    if any(n.type == "heredoc_start" and re.search(r"""['"\\]""", source(n)) for n in siblings):
        raise Misplaced(
            name, "is in a here-document that takes no values. Remove the delimiter's quotes"
        )
    # The grammar misreads expansions in here-documents, so the text itself is checked.
    if re.search(r"\$[(\[{]|`", _CLOSED_EXPANSION.sub("", before)):
        raise Misplaced(
            name,
            "is in an expansion in a here-document, where it could be run as code. "
            "Set a variable before the here-document, and use that",
        )


def _reject_undeclared(root: Node, unused: Sequence[str]) -> None:
    for command in commands_in(root):
        words = command.words
        calls = list(invocations(words))
        if any(call[0].program in ("xargs", "jq", "yq", "hg") for call in calls):
            words = [word for word in words if source(word.node)[0] != "'"]
            if any(word.text.startswith("-I") for word in words):
                continue
        code = [word for call in calls for word in code_in(call).words]
        for word in words:
            is_program = word in code and source(word.node)[0] == "'"  # awk '{print}'
            if (lone := _LONE.fullmatch(word.text)) and lone[1] in source(word.node):
                if is_program:
                    continue
                hint = f", which has {unused[0]!r} unused" if unused else ""
                raise ValueError(
                    f"{lone[1]} is not in args{hint}. Add it there, "
                    f"or write \\{lone[1][:-1]}\\}} for the text itself"
                )
