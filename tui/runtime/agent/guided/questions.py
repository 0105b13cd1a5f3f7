"""The narrow questions that a small model is asked, each with the form that its reply must have."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from textwrap import dedent

from tui.runtime.agent.guided.sections import Section
from tui.runtime.agent.history import tokens_in
from tui.runtime.protocol.messages import Json, ToolSpec
from tui.runtime.providers.local.grammar import arguments_of, exactly

MAX_ANSWER_TOKENS = 700  # A small model can repeat itself without end.
MAX_REPEATED_CHARS = 300
NO_CHANGE = "no change"
KINDS = {
    "edit": "add, change or remove code, settings or text",
    "fix": "a test or command fails",
    "rename": "give an identifier another name",
    "create": "make a new file",
    "question": "asks what, where, why or how, and wants only an answer",
    "command": "run a shell command",
}
AFTER_A_CALL = {
    "question": "reply to the user with this result",
    "edit": "the request also asks to change the code",
}
# Without examples, a 3B model takes a wish for a question, and any two nouns for a rename.
_EXAMPLES = (
    ("Retries should wait 3 s.", "edit"),
    ("Where is the config read?", "question"),
    ("make test fails, sort it out", "fix"),
    ("get_usr should be named fetch_user. Update its uses.", "rename"),
    ("Could you add a method that sorts the rows?", "edit"),
    ("We need a backup script", "create"),
    ("tmp_dir -> work_dir", "rename"),
    ("commit and push", "command"),
    ("Empty names crash it. Return None then.", "edit"),
    ("Explain this module", "question"),
    ("write a test for the parser", "create"),
    ("The export doesn't include the last row.", "edit"),
)
_LANGUAGES = {".py": "python", ".js": "javascript", ".ts": "typescript", ".rs": "rust"}
_UNQUOTABLE = re.compile(r'["\\\x00-\x1f]')
_NAME = {"type": "string", "pattern": r"^[A-Za-z_][A-Za-z0-9_]{0,80}$"}
_NEW_PATH = {"type": "string", "pattern": r"^[A-Za-z0-9_.][A-Za-z0-9_./-]{0,120}$"}


@dataclass(frozen=True)
class Question:
    label: str  # what the user is told meanwhile
    text: str
    schema: Json | None = None
    grammar: str = ""
    max_tokens: int = 200
    follows_instructions: bool = False  # The project's instructions are slow to read.


def one_of(texts: Iterable[str]) -> str:
    """A part of a grammar."""
    escaped = (_UNQUOTABLE.sub(lambda found: rf"\x{ord(found[0]):02x}", text) for text in texts)
    return " | ".join(f'"{text}"' for text in escaped) or '""'


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _fence(text: str) -> str:
    return "`" * max([3, *(len(run) + 1 for run in re.findall(r"^`+", text, re.MULTILINE))])


def _language(path: str) -> str:
    suffix = PurePath(path).suffix
    return _LANGUAGES.get(suffix, re.sub(r"[^a-z]", "", suffix))


def shown(section: Section, text: str | None = None, label: str = "") -> str:
    code = dedent(section.text if text is None else text)
    place = f", in {section.heading}" if section.heading else ""
    fence = _fence(code)
    return f"{label or section.path}{place}\n{fence}{_language(section.path)}\n{code}\n{fence}"


def kind(kinds: Mapping[str, str], request: str, done: str) -> Question:
    """The request comes last, so that the server's cache holds the rest from turn to turn."""
    listed = "\n".join(f"- {name}: {meaning}" for name, meaning in kinds.items())
    if done:
        text = _joined(request, done, f"Label the next step.\n{listed}")
    else:
        examples = "\n".join(f"Request: {text}\nLabel: {k}" for text, k in _EXAMPLES if k in kinds)
        text = _joined(f"Label each request to a coding assistant.\n{listed}", examples, request)
    return Question("Reading the request", text, None, f'root ::= "Label: " ({one_of(kinds)})', 60)


def keywords(request: str) -> Question:
    asked = "Give up to five English words that the source code in question would contain."
    words = {"type": "array", "items": _NAME, "minItems": 1, "maxItems": 5}
    return Question("Choosing search words", _joined(request, asked), exactly(words=words))


def place(previews: Sequence[str], labels: Sequence[str], request: str) -> Question:
    """Without the sentence, a small model picks the caller, where the symptom shows."""
    asked = (
        "Say in one sentence which line or function is responsible for this. Then name the file "
        "to edit, as `Edit: NAME`."
    )
    grammar = rf'root ::= "The " [^\n]{{1,250}} "\n\nEdit: " ({one_of(labels)})'
    return Question("Choosing the place", _joined(*previews, request, asked), None, grammar)


def shares(previews: Sequence[str], labels: Sequence[str], request: str) -> Question:
    asked = (
        f"For each of {', '.join(labels)}, write one line that says what the request asks to "
        f'change there, or "{NO_CHANGE}".'
    )
    steps = (rf"{one_of([label + ': '])} step" for label in labels)
    rules = ("root ::= " + r' "\n" '.join(steps) + r' "\n"{0,2}', r"step ::= [^\n]{1,200}")
    return Question("Dividing the work", _joined(*previews, request, asked), None, "\n".join(rules))


def names(request: str, known: Sequence[str], words: Sequence[str]) -> Question:
    asked = "What is the identifier called now, and what is its new name?"
    schema = exactly(old={"enum": list(known)}, new={"enum": list(words)})
    return Question("Reading the request", _joined(request, asked), schema)


def new_path(paths: Sequence[str], request: str) -> Question:
    taken = "These files exist already:\n" + "\n".join(paths)
    asked = "This needs a new file, which is none of those. What is its path?"
    return Question("Naming the file", _joined(taken, request, asked), exactly(new_file=_NEW_PATH))


def arguments(tool: ToolSpec, request: str) -> Question:
    schema = arguments_of(tool)
    fields = schema.get("properties", {}).items()
    listed = "".join(f"\n- {name} {field.get('description', '')}" for name, field in fields)
    about = f"The tool {tool.name}: {tool.description}\nIts arguments:{listed}"
    text = _joined(about, request, "Give the arguments for this request, as JSON.")
    return Question(f"Writing a call to {tool.name}", text, schema, max_tokens=1000)


def code(section: Section, context: Sequence[str], request: str, fault: str) -> Question:
    """The request comes before the code too, so that the model reads the code with it in mind."""
    fence, wish = _fence(section.text), request.rpartition("\n\n")[2][:MAX_REPEATED_CHARS]
    what = "file" if section.is_whole else "piece of code"
    asked = (
        "Make the smallest change that does all of that. Say how in one sentence, then write the "
        f"whole updated {what}."
    )
    text = _joined(wish, *context, shown(section), request, fault, asked)
    if not section.lines:
        asked = f"Say in one sentence what {section.path} needs, then write that file."
        text = _joined(*context, request, fault, asked)
    rules = (
        rf'root ::= "I will " [^\n]{{1,400}} "\n\n{fence}{_language(section.path)}\n" line+ end',
        rf'line ::= "`"{{0,{len(fence) - 2}}} ([^`\n] [^\n]*)? "\n"',
        rf'end ::= "{fence}" "\n"{{0,2}}',  # The model's token for a fence may hold the line ends.
    )
    most = int(tokens_in(section.text) * 1.3) + (500 if section.lines else 2000)
    return Question(f"Writing {section.path}", text, None, "\n".join(rules), most, True)


def wrong_line(section: Section, context: Sequence[str], request: str, fault: str) -> Question:
    """Asked for all of the code, a small model often copies the bug along with it."""
    lines = dict.fromkeys(line.strip() for line in section.lines if re.search(r"\w", line))
    asked = (
        f"The test is right, and one line of {section.path} is wrong. Say in one sentence what the "
        "bug is. Then give the wrong line and the corrected line."
    )
    ban = "" if "`" in section.text else "`"
    rules = (
        r'root ::= "The bug is " [^\n]{1,300} "\n\nWrong line: `" old "`\nCorrected line: `" new',
        f"old ::= {one_of(lines)}",
        rf'new ::= [^\n{ban}]+ "`" "\n"{{0,2}}',
    )
    text = _joined(*context, shown(section), request, fault, asked)
    return Question(
        f"Looking for the bug in {section.path}", text, None, "\n".join(rules), 300, True
    )


def answer(context: Sequence[str], request: str, *, is_plan: bool, schema: Json | None) -> Question:
    asked = "Answer briefly." + " Use what is shown above." * bool(context)
    if is_plan:
        asked += " You can change nothing now, so for a change give a short numbered plan."
    most = MAX_ANSWER_TOKENS * (4 if schema else 1)
    return Question("Answering", _joined(*context, request, asked), schema, "", most, True)
