"""One agent with a home, a project and a model server of its own, used as a person would."""

import resource
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.peers.agents import AGENTS, PEERS, Agent, environment
from benchmarks.peers.terminal import Terminal, kill_tree
from tests.support import model_streams
from tests.support.model import Raw, Received, Said, ScriptedModel, say, stream

PROBE = "§"  # No agent's own interface has this character.
PATIENCE_S = 180
WHOLE = 2**20  # As the size of a chunk, it sends a text or a call in one piece.


@dataclass
class Step:
    """One request of the agent's loop. The times are those of `time.monotonic`."""

    request: Received
    received: float = field(default_factory=time.monotonic)
    last_chunk: float = 0


@dataclass
class Trial:
    agent: Agent
    env: dict[str, str]
    project: Path
    model: ScriptedModel

    def script(self, replies: Iterable[Said], chunks_a_second: int = 0) -> list[Step]:
        """The list fills with the agent's requests. One that offers no tools is for a title."""
        pending, steps = iter(replies), list[Step]()

        def paced(step: Step, said: Said) -> Iterator[bytes]:
            for number, part in enumerate(model_streams.render(step.request, said, len(steps))):
                time.sleep(max(step.received + number / chunks_a_second - time.monotonic(), 0))
                if b'"delta": "' in part or b'"content": "' in part:
                    step.last_chunk = time.monotonic()
                yield part

        def respond(request: Received) -> Said | Raw:
            if not request.body.get("tools"):
                return say("Title")
            steps.append(step := Step(request))
            said = next(pending, say("ok"))
            if chunks_a_second:
                return Raw(paced(step, said), 200, stream().headers)
            return replace(said, chunk=WHOLE) if said.calls else said

        self.model.respond = respond
        return steps

    def start(self) -> Terminal:
        return Terminal(self.agent.console, self.env, self.project)

    @contextmanager
    def ready(self) -> Iterator[Terminal]:
        """The console, once it has settled, with an empty input."""
        with self.start() as terminal:
            first_echo(terminal)
            settle(terminal)
            terminal.type("\x7f" * terminal.text().count(PROBE))
            settle(terminal)
            yield terminal

    def headless(self) -> float:
        """Runs one prompt with no console, and returns the seconds of CPU that it took."""
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        argv = [*self.agent.headless, "Go on."]
        with subprocess.Popen(argv, env=self.env, cwd=self.project, text=True, **pipes) as process:
            try:
                errors = process.communicate(timeout=PATIENCE_S)[1]
            except BaseException:
                kill_tree(process.pid)
                raise
        if process.returncode:
            raise RuntimeError(f"exit status {process.returncode}: {errors[-1000:]}")
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


@contextmanager
def prepared(name: str, project: Path | None = None) -> Iterator[Trial]:
    """Without `project`, it works in an empty repository."""
    # Codex refuses a home inside the system's temporary folder.
    scratch = TemporaryDirectory(prefix="scratch-", dir=PEERS, ignore_cleanup_errors=True)
    with scratch as root, ScriptedModel() as model:
        model.checks = False
        (home := Path(root, "home")).mkdir()
        if not project:
            subprocess.run(["git", "init", "-q", project := Path(root, "project")], check=True)
        agent = AGENTS[name](home, project, model.url)
        yield Trial(agent, environment(home) | agent.env, project, model)


def first_echo(terminal: Terminal) -> float:
    """Presses a key every 20 ms while the terminal is raw, and returns when one first showed."""
    watch = terminal.watch(PROBE)
    while terminal.process.poll() is None and time.monotonic() < terminal.started + PATIENCE_S:
        if is_raw := terminal.is_raw():
            terminal.type(PROBE)
        if watch.seen.wait(0.02 if is_raw else 0.002):
            break
    return terminal.wait_for(watch, 1)


def settle(terminal: Terminal) -> None:
    """Waits, for 15 s at most, for half a second in which the agent uses a tenth of a core."""
    for _ in range(30):
        before = terminal.cpu_seconds()
        time.sleep(0.5)
        if terminal.cpu_seconds() - before < 0.05:
            return


def submit(terminal: Terminal, prompt: str) -> float:
    """Types a prompt, and returns when Enter was pressed."""
    terminal.type(prompt)
    terminal.wait_for(prompt)
    time.sleep(0.2)  # Some agents take an Enter right after a burst of keys for part of a paste.
    return terminal.type("\r")


def key_echoes(terminal: Terminal, keys: str) -> list[float]:
    """Milliseconds to echo each key, typed on a fixed beat whether or not the agent keeps up."""
    terminal.type(keys[:2])  # These tell the input from the rest of the screen.
    sent = []
    for end in range(3, len(keys) + 1):
        time.sleep(0.127)
        sent.append((terminal.watch(keys[:end]), terminal.type(keys[end - 1])))
    return [(terminal.wait_for(watch, PATIENCE_S) - at) * 1000 for watch, at in sent]
