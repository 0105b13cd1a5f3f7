"""Which command shows whether a request has been met, and what of its output matters."""

import re
import shlex
from pathlib import PurePath

from tui.runtime.agent.guided.project import Project, is_test
from tui.runtime.agent.turn_record import check_in
from tui.runtime.protocol.results import ToolResult
from tui.runtime.util.text import clip

MAX_OUTPUT_CHARS = 900
_QUOTED = re.compile(r"`([^`\n]+)`")
_BARE = re.compile(
    r"(?<![\w./-])(?:python[\d.]* -m (?:pytest|unittest)|pytest|(?:npm|pnpm|yarn)(?: run)? test"
    r"|(?:make|cargo|go) test|node --test|(?:python[\d.]*|node|bash|sh|ruby|perl)(?= \S+\.\w))"
    r"(?![\w.-]\w)(?: (?:-[\w=-]+|[\w:/.-]*(?:[./]\w+|/(?:\.\.\.)?)(?:::\w+)*))*",
    re.ASCII,
)
_BY_MANIFEST = {"package.json": "npm test", "Cargo.toml": "cargo test", "go.mod": "go test ./..."}
_COMPILERS = {
    **dict.fromkeys((".js", ".mjs", ".cjs"), "node --check"),
    ".c": "cc -fsyntax-only -Werror=implicit-function-declaration",
    ".go": "gofmt -e -l",
    ".rb": "ruby -c",
}
_DURATION = re.compile(r" \([\d.]+ ?m?s\)$")
_NOISE = re.compile(
    r"\W*$|.*(node:internal|node:async|site-packages|duration_ms)|[#ℹ] \w+ \d+$|[.Fs]+ +\[ *\d+%\]"
    r"|[=!_]{3,} |FAILED .* - |\d+ failed.* in |TAP version|> \S|npm warn|generatedMessage"
)


def command_for(request: str, project: Project, *, is_fix: bool) -> str | None:
    """The one that the request names. For a fix, else the project's usual one. This blocks."""
    for text in _QUOTED.findall(request):
        is_check, quoted = check_in(text) is not None, re.escape(f"`{text}`")
        is_wanted = re.search(rf"(?i)\b(run|with) {quoted}|{quoted}( \w+)? pass", request)
        if " " in text and (is_check or _BARE.match(text) if is_fix else is_check and is_wanted):
            return str(text)
    if not is_fix:
        return None
    if bare := _BARE.search(request):
        return bare[0]
    named = [path for path in project.named_in(request) if is_test(path)]
    if not named and not re.search("test|spec", request, re.IGNORECASE):
        return None
    tests = [path for path in named or project.paths if is_test(path)]
    manifest = next((name for name in _BY_MANIFEST if name in project.paths), None)
    if not any(path.endswith(".py") for path in tests) or (manifest and not named):
        if manifest or not named:
            return _BY_MANIFEST.get(manifest or "")
        runner = {".js": "node --test", ".mjs": "node --test", ".sh": "sh"}
        program = runner.get(PurePath(named[0]).suffix)
        return program and f"{program} {shlex.quote(named[0])}"
    own = ".venv/bin/python"
    python = own if (project.root / own).exists() else "python3"
    if named and "def test" not in project.text(named[0]):
        return f"{python} {shlex.quote(named[0])}"
    return shlex.join([python, "-m", "pytest", "-qx", "--tb=short", *named])


def compiler_for(path: str, project: Project) -> str | None:
    """A command that checks a file without running it, where koda has no parser. This blocks."""
    file = PurePath(path)
    if file.suffix != ".rs":
        program = _COMPILERS.get(file.suffix)
        return program and f"{program} ./{shlex.quote(path)}"
    if "Cargo.toml" in project.paths:
        return "cargo check -q --message-format short"
    rustc = 'rustc --error-format short --emit metadata --out-dir "${TMPDIR:-/tmp}"'
    return f"{rustc} ./{shlex.quote(str(file.with_name('main.rs')))}"


def could_not_start(result: ToolResult) -> bool:
    """No change to the code would help. 126 and 127 are the shell's statuses for this."""
    return result.exit_code in (126, 127) or "No module named pytest" in result.text


def essence(output: str, project: Project) -> str:
    """Every token is slow to read on a CPU, so rulers, totals and library frames are left out."""
    lines = (line.replace(f"{project.root}/", "").strip() for line in output.splitlines())
    telling = dict.fromkeys(_DURATION.sub("", line) for line in lines if not _NOISE.match(line))
    return clip("\n".join(telling), MAX_OUTPUT_CHARS)
