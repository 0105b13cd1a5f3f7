"""Which arguments of well-known programs are themselves run: as a command, or as code."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from tui.runtime.bash.syntax import Word

Option = tuple[str, Word]  # the flag, and the word that holds its value or else the flag
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=")
MAX_WRAPPERS = 32
MAX_NESTED_SHELLS = 4


def split_options(
    words: Sequence[Word], valued: str, *, anywhere: bool = False
) -> tuple[list[Option], list[Word]]:
    """Options and operands, as getopt reads them. `valued` lists the flags that take a value."""
    takes_value = valued.split()
    options: list[Option] = []
    operands: list[Word] = []
    rest = iter(words)
    for word in rest:
        if word.text == "--":
            break
        if word.text.startswith("--") or word.text in takes_value:
            flag, equals, _ = word.text.partition("=")
            options.append((flag, next(rest, word) if flag in takes_value and not equals else word))
        elif word.text.startswith(("-", "+") if "+o" in takes_value else "-") and word.text[1:]:
            for end, letter in enumerate(word.text[1:], 2):
                wants = f"-{letter}" in takes_value
                last = end == len(word.text)
                options.append((f"-{letter}", next(rest, word) if wants and last else word))
                if wants:
                    break
        else:
            operands.append(word)
            if not anywhere:
                break
    return options, [*operands, *rest]


_CONTAINER = (
    "-e --env --env-file -u --user -w --workdir -v --volume --mount -p --publish --name --network"
    " --platform --entrypoint -l --label -m --memory --cpus"
)
_UV = "--with --from -p --python --project --directory --package --extra --group --env-file"
# A program that starts another: its flags that take a value, and its operands before the command.
_WRAPPERS: dict[str, tuple[str, int]] = {
    **dict.fromkeys(("builtin", "busybox", "command", "coproc", "nohup", "setsid"), ("", 0)),
    **dict.fromkeys(("bundle exec", "pipenv run", "poetry run", "pdm run", "hatch run"), ("", 0)),
    **dict.fromkeys(("caffeinate", "unbuffer", "valgrind", "xvfb-run", "cross-env"), ("", 0)),
    **dict.fromkeys(("npx", "bunx", "npm exec", "pnpm exec", "pnpm dlx"), ("-p --package -w", 0)),
    **dict.fromkeys(("yarn exec", "yarn dlx", "pipx run", "deno run"), ("-p --package --spec", 0)),
    **dict.fromkeys(("uv run", "uvx", "uv tool run"), (_UV, 0)),
    **dict.fromkeys(("conda run", "micromamba run"), ("-n --name -p --prefix", 0)),
    **dict.fromkeys(("sudo", "doas"), ("-u --user -g --group -C -D --chdir -h -p -R -T -U", 0)),
    **dict.fromkeys(("chroot", "chrt", "taskset", "direnv exec", "rustup run"), ("", 1)),
    **dict.fromkeys(("strace", "ltrace"), ("-e -o -p -s -u", 0)),
    **{
        f"{engine} {verb}": (_CONTAINER, 1)
        for engine in ("docker", "podman", "docker compose", "docker-compose")
        for verb in ("run", "exec")
    },
    "env": ("-u --unset -C --chdir -S --split-string", 0),
    "exec": ("-a", 0),
    "flock": ("-w --timeout -E", 1),
    "git bisect run": ("", 0),
    "ionice": ("-c -n", 0),
    "kubectl exec": ("-c --container -n --namespace", 1),
    "nice": ("-n --adjustment", 0),
    "stdbuf": ("-i -o -e", 0),
    "time": ("-f --format -o --output", 0),
    "timeout": ("-k --kill-after -s --signal", 1),
    "xargs": ("-a --arg-file -d --delimiter -E -I -J -L -n --max-args -P --max-procs -s", 0),
}
_EXEC_FLAGS = {
    "find": ("-exec", "-execdir", "-ok", "-okdir"),
    "fd": ("-x", "--exec", "-X", "--exec-batch"),
}


def wrapped(words: Sequence[Word]) -> list[Word] | None:
    """The command that a wrapper such as `env` or `uv run` starts. None for other programs."""
    for length in (3, 2, 1):
        name = " ".join([words[0].program, *(word.text for word in words[1:length])])
        if name in _WRAPPERS:
            valued, skipped = _WRAPPERS[name]
            options, operands = split_options(words[length:], valued)
            if name == "command" and any(flag in ("-v", "-V") for flag, _ in options):
                return None  # it only looks the name up
            rest = operands[skipped:]
            lead = takewhile(lambda word: word.text == "--" or ASSIGNMENT.match(word.text), rest)
            return rest[len(list(lead)) :]
    return None


def invocations(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """The command itself, then each one that it starts in turn."""
    pending = [(words, 0)]
    while pending:
        words, depth = pending.pop()
        if not words or depth > MAX_WRAPPERS:
            continue
        yield words
        pending.append((wrapped(words) or [], depth + 1))
        rest = iter(words)
        for word in rest:
            if word.text in _EXEC_FLAGS.get(words[0].program, ()):
                inner = takewhile(lambda word: word.text not in (";", "+"), rest)
                pending.append((list(inner), depth + 1))


@dataclass(frozen=True)
class _Interpreter:
    code: str  # flags whose value is the program, so that the operands are only data
    valued: str = ""
    loads: str = ""  # flags whose value is run as well
    checks: str = ""  # flags with which the operands are only examined
    anywhere: bool = False  # options may follow operands


SHELLS = frozenset(("sh", "bash", "dash", "zsh", "ksh", "ash", "mksh", "csh", "tcsh", "shell"))
_SHELL_VALUED = "-o -O +o"  # +x is an option to a shell too
_JAVASCRIPT = _Interpreter(
    "-e --eval -p --print -pe",
    "--input-type",
    "-r --require --import --loader",
    "-c --check --test",
)
_INTERPRETERS = {
    # A shell's -c takes no value: it turns the first operand from a file into the code.
    **dict.fromkeys(SHELLS, _Interpreter("", _SHELL_VALUED, "--rcfile --init-file", "-n")),
    **dict.fromkeys(("python", "pypy", "ipython"), _Interpreter("-c -m", "-W -X")),
    **dict.fromkeys(("node", "nodejs", "tsx", "ts-node", "bun"), _JAVASCRIPT),
    **dict.fromkeys(
        ("awk", "gawk", "mawk", "nawk"),
        _Interpreter("-f --file -e --source", "-F --field-separator -v --assign", "-i -l"),
    ),
    **dict.fromkeys(("sed", "gsed"), _Interpreter("-e --expression -f --file", anywhere=True)),
    **dict.fromkeys(("fish", "nu"), _Interpreter("-c --command --commands")),
    **dict.fromkeys(("pwsh", "powershell"), _Interpreter("-c -Command -File")),
    **dict.fromkeys(("lua", "luajit", "Rscript", "R", "julia", "osascript"), _Interpreter("-e")),
    **dict.fromkeys(("tclsh", "expect"), _Interpreter("-c")),
    "perl": _Interpreter("-e -E", "-I", "-M -m"),
    "php": _Interpreter("-r -f -R", "-d -c -S -t", "-B -E", "-l"),
    "ruby": _Interpreter("-e", "-I -C", "-r", "-c"),
}
# Every argument of these is, or may be, handed to a shell.
_ALL_CODE = (
    *("eval", "let", "alias", "compgen", "complete", "bind", "enable", "hash", "fc", "watch"),
    *("deno eval", "git submodule foreach", "git filter-branch", "hyperfine", "concurrently"),
    *("tmux new", "tmux new-session", "tmux new-window", "tmux send-keys", "tmux run-shell"),
)
_CODE_FLAGS = {
    **dict.fromkeys(("su", "runuser", "script", "flock", "sg"), "-c --command"),
    **dict.fromkeys(("npx", "npm"), "-c --call"),
    **dict.fromkeys(("mapfile", "readarray"), "-C"),
    **dict.fromkeys(("vi", "vim", "nvim", "ex"), "-c --cmd"),
    **dict.fromkeys(("docker", "podman"), "--entrypoint"),
    "emacs": "--eval",
    "gdb": "-ex --eval-command",
    "make": "--eval -E",
    "nix-shell": "--run --command",
    "rg": "--pre",
    "rsync": "-e --rsh --rsync-path",
    "tar": "-I --use-compress-program --to-command --checkpoint-action",
    "git": "--exec --upload-pack --receive-pack --extcmd",
}
_SSH_VALUED = "-b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -R -S -W -w"
GIT_VALUED = "-C -c --git-dir --work-tree --namespace --config-env"
_STDIN = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")


@dataclass(frozen=True)
class Code:
    words: Sequence[Word] = ()  # are run, or name what is run
    from_stdin: bool = False


def _interpreter(word: Word) -> _Interpreter | None:
    return _INTERPRETERS.get(word.program.rstrip("0123456789."))


def is_interpreter(word: Word) -> bool:
    return _interpreter(word) is not None


def code_in(words: Sequence[Word]) -> Code:
    """What this one program runs of its arguments and its input."""
    name, arguments = words[0].program or words[0].text, words[1:]
    if interpreter := _interpreter(words[0]):
        return _interpreted(interpreter, words)
    if f"{' '.join([name, *(word.text for word in arguments[:2])])} ".startswith(
        tuple(f"{program} " for program in _ALL_CODE)
    ):
        return Code(arguments)
    match name:
        case "source" | "." | "trap":
            first = split_options(arguments, "")[1][:1]
            return Code(first, any(word.text in _STDIN for word in first))
        case "ssh":
            options, operands = split_options(arguments, _SSH_VALUED)
            return Code(_values(options, "-o -F") + operands[1:], len(operands) < 2)
        case "parallel":
            command = list(takewhile(lambda word: not word.text.startswith(":::"), arguments))
            return Code(command) if split_options(command, "-j")[1] else Code(arguments, True)
        case "at" | "batch" | "crontab" | "ed":
            return Code(from_stdin=True)
        case "sudo" | "doas":
            return Code(from_stdin=not wrapped(words))
        case "env":
            options, _ = split_options(arguments, _WRAPPERS[name][0])
            return Code(_values(options, "-S --split-string"))
    flags = _CODE_FLAGS.get(name, "")
    found = []
    if name == "git":
        options, operands = split_options(arguments, GIT_VALUED)
        settings = _values(options, "-c --config-env")
        found = [word for word in settings if not word.text.startswith("user.")]
        flags += " -x" if operands and operands[0].text in ("rebase", "difftool") else ""
    return Code(found + _values(split_options(arguments, flags, anywhere=True)[0], flags))


def _values(options: Sequence[Option], flags: str) -> list[Word]:
    return [word for flag, word in options if flag in flags.split()]


def _interpreted(interpreter: _Interpreter, words: Sequence[Word]) -> Code:
    valued = f"{interpreter.code} {interpreter.valued} {interpreter.loads}"
    options, operands = split_options(words[1:], valued, anywhere=interpreter.anywhere)
    program = _values(options, interpreter.code)
    if words[0].program.startswith(("python", "pypy")) and program:
        return Code(program[:1])  # later options belong to the module or the code
    loaded = _values(options, interpreter.loads)
    loaded += (word for flag, word in options if "$" in flag)  # it could spell any flag
    if program or _values(options, interpreter.checks):
        return Code(program + loaded)
    if words[0].program in SHELLS and _values(options, "-s"):
        return Code(loaded, from_stdin=True)
    operands = [word for word in operands if word.text]  # BSD's sed -i ''
    return Code(operands[:1] + loaded, not operands or operands[0].text in _STDIN)


def shell_script(words: Sequence[Word]) -> str | None:
    """The text that `sh -c`, `eval` or `trap` is given."""
    if words[0].program in ("eval", "trap"):
        return " ".join(word.text for word in code_in(words).words)
    if words[0].program in SHELLS:
        options, operands = split_options(words[1:], _SHELL_VALUED)
        if operands and _values(options, "-c"):
            return operands[0].text
    return None
