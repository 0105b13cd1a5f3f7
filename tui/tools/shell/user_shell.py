"""Runs the user's `!command` in their own shell, with their aliases and functions."""

import os
from pathlib import PurePath

# Only an interactive shell reads its rc file. The shell's own output is discarded, because it holds
# greetings and complaints about job control, and the command writes to descriptor 3 instead.
# The mark is still there afterwards if the rc file ended the shell or replaced it with `exec`.
_LAUNCHER = """
export KODA_COMMAND=$3 KODA_FOLDER=$PWD KODA_MARK=$(mktemp)
"$1" -i -c "$2" 3>&1 >/dev/null 2>&1
status=$?
[ -e "$KODA_MARK" ] || exit $status
rm -f "$KODA_MARK"
exec "$1" -c "$3"
"""
_START = 'command rm -f "$KODA_MARK"; builtin cd "$KODA_FOLDER"; '
_IN_SUBSHELL = _START + '(eval "$KODA_COMMAND") >&3 2>&3 3>&-'
_SCRIPTS = {
    "bash": _IN_SUBSHELL,
    "zsh": _IN_SUBSHELL,
    "fish": _START + "eval $KODA_COMMAND >&3 2>&3",
}


def bash_arguments(command: str) -> tuple[str, ...]:
    """The arguments that make bash run the command. With an unknown $SHELL it runs it itself."""
    shell = os.environ.get("SHELL", "")
    script = _SCRIPTS.get(PurePath(shell).name)
    if script and os.access(shell, os.X_OK):
        return ("-c", _LAUNCHER, "koda", shell, script, command)
    return ("-c", "--", command)
