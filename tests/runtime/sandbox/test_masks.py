"""On the Landlock tier, a supervisor makes the file calls of a command with secrets in reach."""

import pytest

from tests.runtime.sandbox.support import python, run, write
from tui.runtime.sandbox.launch import Tier

pytestmark = pytest.mark.parametrize("tier", [Tier.LANDLOCK])
RANDOM_FILE_CALLS = """
import errno, fcntl, random
pick = random.Random(1).choice
names = ["a", "b", "d", "d/a", "d/e", "d/", "a/", "./b", "d/../a", "d/.", "", "\\udcff"]
extras = [0, 0, os.O_CREAT, os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW]
here = os.open(".", os.O_RDONLY)

def opened(name, folder):
    flags = pick([os.O_RDONLY, os.O_WRONLY, os.O_RDWR]) | pick(extras) | pick(extras)
    print(oct(flags), end=' ')
    file = os.open(name, flags, pick([0o666, 0o750]), dir_fd=folder)
    facts = os.fstat(file)
    state = fcntl.fcntl(file, fcntl.F_GETFL) & ~os.O_NOFOLLOW, os.get_inheritable(file)
    os.close(file)
    return state, facts.st_mode, facts.st_nlink

calls = {
    "open": lambda a, b, at: opened(a, at),
    "open again": lambda a, b, at: opened(b, at),
    "rename": lambda a, b, at: os.rename(a, b, src_dir_fd=at),
    "link": lambda a, b, at: os.link(a, b, dst_dir_fd=at, follow_symlinks=pick([True, False])),
    "symlink": lambda a, b, at: os.symlink(pick(["a", "b", "d", "e"]), b),
    "unlink": lambda a, b, at: os.unlink(a, dir_fd=at),
    "mkdir": lambda a, b, at: os.mkdir("d"),
    "rmdir": lambda a, b, at: os.rmdir(a),
    "umask": lambda a, b, at: os.umask(pick([0o022, 0o077])) and None,
}
os.umask(0o022)
for step in range(3000):
    name, arguments = pick(list(calls)), (pick(names), pick(names), pick([None, here]))
    try:
        outcome = calls[name](*arguments)
    except OSError as error:
        outcome = errno.errorcode[error.errno]
    print(step, name, ascii(arguments[:2]), outcome)
"""


async def test_file_calls_come_out_as_the_kernels_own_do(sandbox, project):
    write(project, {".env": "KEY"})
    script = python(RANDOM_FILE_CALLS)
    ours = await run(sandbox, f"mkdir ours; cd ours; {script}")
    kernels = await run(sandbox, f"mkdir kernels; cd kernels; {script}", policy=None)
    assert (ours.status, kernels.status) == (0, 0)
    lines = zip(ours.output.splitlines(), kernels.output.splitlines(), strict=True)
    differences = [f"{one}, not {other}" for one, other in lines if one != other]
    assert not differences, "\n".join(differences[:20])


async def test_a_commands_names_for_itself_are_not_the_supervisors(sandbox, project):
    write(project, {".env": "KEY"})
    command = (
        "ln -s /dev/stdout log; echo a > log; echo b | cat /dev/stdin; cat <(echo c);"
        "cat /proc/self/comm /proc/thread-self/comm"
    )
    assert (await run(sandbox, command)).output.split() == ["a", "b", "c", "cat", "cat"]


async def test_a_program_that_forbids_dumps_of_itself_still_opens_files(as_user, project):
    write(project, {".env": "KEY", "plain": "text"})
    code = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); print(open('plain').read())"
    assert as_user(python(code)).output == "text\n"


async def test_a_path_that_changes_under_the_supervisor_shows_no_secret(sandbox, project):
    write(project, {".env": "KEY", "plain": "text"})
    swapping = "while :; do ln -sfn .env link; ln -sfn plain link; done &"
    reading = python(
        "for _ in range(2000):\n try: assert open('link').read() == 'text'\n except OSError: pass"
    )
    assert (await run(sandbox, f"ln -s plain link; {swapping} {reading}")).status == 0


async def test_the_supervisor_opens_none_of_its_own_private_files(sandbox, as_user, project):
    write(project, {".env": "KEY"})
    command = (
        "for f in /proc/$PPID/{environ,mem,maps} /proc/$PPID/task/*/environ; do"
        " (: < $f) 2>/dev/null && echo $f; done; grep -c ^Pid /proc/$PPID/status"
    )
    assert (await run(sandbox, command)).output == as_user(command).output == "1\n"


async def test_a_command_is_itself_by_roundabout_names_too(sandbox, project):
    write(project, {".env": "KEY"})
    command = (
        "ln -s /dev/stdout one; ln -s one two; echo a > two; cat //proc/self/comm;"
        "cd /proc; cat self/comm thread-self/comm"
    )
    assert (await run(sandbox, command)).output.split() == ["a", "cat", "cat", "cat"]


async def test_a_signal_ends_the_wait_for_a_fifo_and_leaves_no_reader(sandbox, project):
    write(project, {".env": "KEY"})
    code = """
import signal
os.mkfifo("pipe")
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    open("pipe")
except KeyboardInterrupt:
    os.open("pipe", os.O_WRONLY | os.O_NONBLOCK)
"""
    assert "No such device or address" in (await run(sandbox, python(code))).output
    assert (await run(sandbox, "cat pipe & echo a > pipe; wait")).output == "a\n"
