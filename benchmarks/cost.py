"""What a 200-step session costs under Anthropic's cache rules.

    python -m benchmarks.cost [--koda PATH]... [--pi PATH] [--window 1000000] [--reopen 10]

Each agent runs unmodified and headless against a scripted server that speaks Messages. The script
is the same for all: ten prompts of 20 steps that read, search, edit and test a copy of some of
Python's standard library. So the results are real, and only the model's choices are fixed.
"""

import argparse
import hashlib
import json
import os
import random
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import deque
from dataclasses import replace
from pathlib import Path

from tests.support import model_rules
from tests.support.model import ScriptedModel, call, say

TURNS, STEPS = 10, 20
PACKAGES = ("asyncio", "email", "http", "logging", "json", "concurrent")
MODELS = {1_000_000: "claude-sonnet-4-6", 200_000: "claude-opus-4-5"}
# Dollars for a million tokens, as for Sonnet 4.6. The ratios are those of most Claude models.
INPUT, CACHE_WRITE, CACHE_READ, OUTPUT = 3, 3.75, 0.3, 15
LOOKBACK_BLOCKS, MIN_CACHED_TOKENS, TTL_S, STEP_S = 20, 1_024, 300, 15
CHARS_PER_TOKEN = 4
LATEST = 4  # this many results must be intact in every request
WORDS = "the handler state is closed before we check it so this call may need another guard".split()  # noqa: SIM905
RUN_TESTS = """import sys
for number in range(int(sys.argv[1])):
    print(f"tests/test_events.py::test_transport_closes_cleanly_{number} PASSED")
"""


def make_project(root):
    for package in PACKAGES:
        source = Path(sysconfig.get_path("stdlib"), package)
        shutil.copytree(source, root / package, ignore=shutil.ignore_patterns("__pycache__"))
    (root / "run_tests.py").write_text(RUN_TESTS)


def make_steps(root):
    """Each step is (kind, arguments, thinking, text). An edit follows a read of its file."""
    draw, edited = random.Random(16), set()
    files = sorted(str(p.relative_to(root)) for p in root.rglob("*.py") if p.stat().st_size > 6_000)
    path, shown = files[0], []

    def prose(most):
        return " ".join(draw.choices(WORDS, k=draw.randint(most // 5, most)))

    for number in range(TURNS * STEPS):
        kind = draw.choices(("read", "search", "edit", "test", "write"), (42, 20, 20, 15, 3))[0]
        text = (root / path).read_text()
        unique = [one for one in shown if len(one) > 30 and text.count(one) == 1]
        unique = [one for one in unique if (path, one) not in edited]
        if number % STEPS == 0 or kind == "read" or (kind == "edit" and not unique):
            path = draw.choice(files)
            lines, limit = (root / path).read_text().splitlines(), draw.choice((80, 200, 400, 600))
            offset = draw.randint(1, max(len(lines) - limit, 1))
            shown = lines[offset - 1 : offset - 1 + limit]
            kind, arguments = "read", {"path": path, "offset": offset, "limit": limit}
        elif kind == "search":
            word = draw.choice(re.findall(r"def (\w{5,})", text) or ["close"])
            arguments = {"pattern": word, "path": path.partition("/")[0]}
        elif kind == "edit":
            edited.add((path, old := draw.choice(unique)))
            added = "".join(f"\n# {prose(12)}" for _ in range(draw.randint(2, 10)))
            arguments = {"path": path, "old": old, "new": old + added}
        elif kind == "test":
            arguments = {"command": f"python3 run_tests.py {draw.randint(10, 120)}"}
        else:
            content = "".join(f"# {prose(14)}\n" for _ in range(60))
            arguments = {"path": f"new_{number}.py", "content": content}
        yield kind, arguments, prose(100) if draw.random() < 0.5 else "", prose(20)


def koda_call(kind, arguments):
    names = {"read": "read_file", "edit": "edit_file", "write": "write_file", "test": "run_command"}
    return call(names.get(kind, kind), **arguments)


def pi_call(kind, arguments):
    if kind == "search":
        return call("bash", command="grep -rn {pattern} {path}".format(**arguments))
    if kind == "edit":
        edit = {"oldText": arguments["old"], "newText": arguments["new"]}
        return call("edit", path=arguments["path"], edits=[edit])
    return call("bash" if kind == "test" else kind, **arguments)


def blocks_of(body):
    """The prompt's blocks in the order in which Anthropic caches them."""
    yield from body.get("tools", ())
    for holder in ({"content": body.get("system", ())}, *body["messages"]):
        content = holder["content"]
        yield from [{"type": "text", "text": content}] if isinstance(content, str) else content


def size_of(value):
    if isinstance(value, dict):
        return sum(size_of(item) for key, item in value.items() if key != "signature")
    return sum(map(size_of, value)) if isinstance(value, list) else len(str(value))


class Bill:
    """An entry is written at each mark, is found within 20 blocks before a mark, and expires."""

    def __init__(self):
        self.fresh = self.written = self.read = self.output = self.largest = self.now = 0
        self._expiry = {}

    def add(self, body, reply):
        self.now += STEP_S
        digest, prefixes, marks, tokens = hashlib.sha256(), [], [], 0
        for block in blocks_of(body):
            bare = {key: value for key, value in block.items() if key != "cache_control"}
            digest.update(json.dumps(bare).encode())
            tokens += size_of(bare) / CHARS_PER_TOKEN
            prefixes.append((digest.digest(), tokens))
            if "cache_control" in block and tokens >= MIN_CACHED_TOKENS:
                marks.append(len(prefixes))
        if "cache_control" in body:
            marks.append(len(prefixes))
        assert len(marks) <= 4, "Anthropic allows four cache marks"
        near = (one for mark in marks for one in prefixes[max(mark - LOOKBACK_BLOCKS, 0) : mark])
        alive = [one for one in near if self._expiry.get(one[0], 0) > self.now]
        hit, read = max(alive, key=lambda one: one[1], default=(b"", 0))
        for key in (hit, *(prefixes[mark - 1][0] for mark in marks)):
            self._expiry[key] = self.now + TTL_S
        cached = prefixes[marks[-1] - 1][1] if marks else 0
        self.read, self.written = self.read + read, self.written + cached - read
        self.fresh, self.largest = self.fresh + tokens - cached, max(self.largest, tokens)
        said = [reply.text, reply.reasoning, *(name + text for name, text in reply.calls)]
        self.output += size_of(said) / CHARS_PER_TOKEN

    @property
    def dollars(self):
        prompts = self.fresh * INPUT + self.written * CACHE_WRITE + self.read * CACHE_READ
        return (prompts + self.output * OUTPUT) / 1e6


class Replay:
    """Plays the script as the model, and checks what each request still holds."""

    def __init__(self, server, as_call, reopen_every):
        self.server, self.as_call, self.reopen_every = server, as_call, reopen_every
        self.bill, self.steps, self.prompts = Bill(), deque(), []
        self.summaries = self.errors = self.requests = 0
        self.intact = self.has_prompts = True
        self._first_seen = {}

    def __call__(self, request):
        self.server.requests[-1] = None  # 200 whole conversations would take gigabytes
        reply = self._reply(request) if request.tool_names else self._summary()
        self.bill.add(request.body, reply)
        return replace(reply, chunk=4_000)

    def _summary(self):
        self.summaries += 1
        return say(" ".join(WORDS) * 60)

    def _reply(self, request):
        self.requests += 1
        blocks = list(blocks_of(request.body))
        results = [block for block in blocks if block.get("type") == "tool_result"]
        for result in results[-LATEST:]:
            self.errors += (
                bool(result.get("is_error")) and result["tool_use_id"] not in self._first_seen
            )
            first = self._first_seen.setdefault(result["tool_use_id"], result["content"])
            self.intact &= first == result["content"]
        texts = "".join(block.get("text", "") for block in blocks)
        self.has_prompts &= all(prompt in texts for prompt in self.prompts)
        due = self.reopen_every and self.requests % (self.reopen_every + 1) == 0
        if due and (stubs := re.findall(r"To see it: read_file (\S+\.txt)", str(results))):
            return call("read_file", path=random.Random(self.requests).choice(stubs))
        if not self.steps:
            return say(" ".join(WORDS) * 8)
        kind, arguments, thinking, text = self.steps.popleft()
        return replace(self.as_call(kind, arguments), reasoning=thinking, text=text)


def run(program, is_pi, window, reopen_every):
    name = MODELS[window]
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder, ScriptedModel() as server:
        home, root = Path(folder), Path(folder, "project")
        make_project(root)
        steps = list(make_steps(root))
        server.pages["/v1/models"] = {"data": [{"id": name, "max_input_tokens": window}]}
        server.respond = replay = Replay(server, pi_call if is_pi else koda_call, reopen_every)
        url = server.url.removesuffix("/v1")
        variables = {"HOME": folder, "PATH": os.environ["PATH"], "ANTHROPIC_API_KEY": "not-a-key"}
        variables |= {"ANTHROPIC_BASE_URL": url, "PI_OFFLINE": "1"}
        (home / ".pi/agent").mkdir(parents=True)
        settings = {"providers": {"anthropic": {"baseUrl": url}}}
        (home / ".pi/agent/models.json").write_text(json.dumps(settings))
        flags = ["--provider", "anthropic"] if is_pi else ["--yes"]
        for turn in range(TURNS):
            replay.steps.extend(steps[turn * STEPS : (turn + 1) * STEPS])
            replay.prompts.append(f"Task {turn}: {' '.join(WORDS)}. Fix that, and run the tests.")
            command = [program, *flags, "--model", name, *["-c"] * bool(turn), "-p"]
            done = subprocess.run(
                [*command, replay.prompts[-1]],
                cwd=root,
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            if done.returncode or replay.steps:
                sys.exit(f"{program} stopped in prompt {turn + 1}:\n{done.stderr[-2_000:]}")
    return replay


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--koda", action="append", help="a koda to measure; may be repeated")
    parser.add_argument("--pi", help="the pi to compare with")
    parser.add_argument("--window", type=int, choices=MODELS, default=1_000_000)
    parser.add_argument("--reopen", type=int, default=0, help="reopen a result every so many steps")
    options = parser.parse_args()
    model_rules.check = lambda request: None  # it is quadratic in signatures; the tests run it
    programs = [(one, False) for one in options.koda or [Path(sys.executable).with_name("koda")]]
    for program, is_pi in programs + [(options.pi, True)] * bool(options.pi):
        replay = run(program, is_pi, options.window, options.reopen)
        bill = replay.bill
        sent = bill.read + bill.written + bill.fresh
        print(
            f"{program}: ${bill.dollars:.2f}; {sent / 1e6:.1f}M tokens sent in {replay.requests} "
            f"requests, {bill.read / sent:.1%} from the cache; largest prompt {bill.largest:,.0f}; "
            f"{replay.summaries} summaries; {replay.errors} failed calls; latest results intact: "
            f"{replay.intact}; all prompts intact: {replay.has_prompts}",
            flush=True,
        )


if __name__ == "__main__":
    main()
