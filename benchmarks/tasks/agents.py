"""Runs koda or Aider on one prompt, as a script would, and reads what each reports."""

import json
import re
import subprocess
import sys
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from benchmarks.tasks.tasks import ENVIRONMENT
from tui.runtime.providers.local import catalog


@dataclass(frozen=True)
class Run:
    answer: str
    steps: int  # replies that ended in calls or in an answer
    tokens: int  # read and written, including those read from a cache
    said_unchanged: bool  # the program itself told the user that no file changed
    transcript: str


def run_koda(prompt: str, folder: Path, options: Namespace) -> Run:
    command = [
        options.koda or str(Path(sys.executable).with_name("koda")),
        "--model",
        options.model,
    ]
    command += ["--base-url", options.base_url] if options.base_url else []
    command += ["--trust", "--yes", "--json", "-p", prompt]
    # Sessions and trust go to a scratch folder, which shares only the downloaded models.
    own = Path(f"{folder}.data")
    (own / "koda").mkdir(parents=True)
    (own / "koda" / "models").symlink_to(catalog.folder())
    places = {"XDG_STATE_HOME": str(own), "XDG_DATA_HOME": str(own)}
    output, errors = _run(command, folder, options.timeout, places)
    events = [json.loads(line) for line in output.splitlines() if line.endswith("}")]
    replies = [event for event in events if event["type"] == "ReplyFinished"]
    usages = [reply["usage"] for reply in replies if reply.get("usage")]
    return Run(
        answer=replies[-1]["message"].get("text", "") if replies else "",
        steps=len(replies),
        tokens=sum(u.get("input_tokens", 0) + u.get("output_tokens", 0) for u in usages),
        said_unchanged=any(e["type"] == "TurnSummarized" and not e.get("files") for e in events),
        transcript=f"{errors}\n{output}",
    )


def run_aider(prompt: str, folder: Path, options: Namespace) -> Run:
    """With its defaults for the model: no file is added by hand, and no test command is set."""
    model = f"openai/{options.model}" if options.base_url else options.model
    command = [options.aider, "--model", model, "--message", prompt, "--yes-always"]
    if options.base_url:
        command += ["--openai-api-base", options.base_url, "--openai-api-key", "none"]
    for feature in ("auto-commits", "gitignore", "check-update", "analytics", "pretty"):
        command.append(f"--no-{feature}")
    command += ["--no-show-model-warnings", "--no-show-release-notes", "--no-detect-urls"]
    output, errors = _run(command, folder, options.timeout, {"LITELLM_LOCAL_MODEL_COST_MAP": "1"})
    counts = re.findall(r"^Tokens: ([\d.]+)(k?) sent.*? ([\d.]+)(k?) received", output, re.M)
    tokens = sum(
        float(number) * (1000 if thousands else 1)
        for sent, sent_k, received, received_k in counts
        for number, thousands in ((sent, sent_k), (received, received_k))
    )
    answer = re.sub(r"^(Aider v|Model:|Git repo:|Repo-map:|Tokens:).*\n", "", output, flags=re.M)
    return Run(answer, len(counts), int(tokens), False, f"{errors}\n{output}")


def _run(command: list[str], folder: Path, timeout: float, env: dict[str, str]) -> tuple[str, str]:
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=ENVIRONMENT | env, text=True, **pipes) as child:
        try:
            return child.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            child.terminate()
            return child.communicate()
