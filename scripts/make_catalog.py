"""Generates the model catalogue from pi-ai's data: `make catalog [ARGS=VERSION]`. Needs npm."""

import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tui.runtime.config.presets import PRESETS
from tui.runtime.providers.catalog import TABLE, normalise

PACKAGE = "@earendil-works/pi-ai"
VERSION = "1.11.0"
FILE_NAMES = {"gemini": "google", "moonshot": "moonshotai"}
LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
USUAL_LEVELS = ("off", "low", "medium", "high")  # the source lists these only as exceptions


def efforts(model):
    if not model["reasoning"] or model.get("compat", {}).get("supportsReasoningEffort") is False:
        return ""
    listed = dict.fromkeys(USUAL_LEVELS, True) | model.get("thinkingLevelMap", {})
    return " ".join(level.replace("off", "none") for level in LEVELS if listed.get(level))


def rates(cost):
    """The source writes 0 for a price that it doesn't know or that doesn't differ from input."""
    if cost["input"] <= 0:
        return []
    rows = []
    for tier in (cost, *cost.get("tiers", ())):
        row = [tier[key] or tier["input"] for key in ("input", "output", "cacheRead", "cacheWrite")]
        above = [tier["inputTokensAbove"]] if "inputTokensAbove" in tier else []
        rows.append([round(price, 4) for price in row] + above)
    return rows


def row(model):
    abilities = ["vision"] * ("image" in model["input"])
    abilities += ["adaptive"] * model.get("compat", {}).get("forceAdaptiveThinking", False)
    window, output = model["contextWindow"], model["maxTokens"]
    if model["provider"] == "openai" and window == 400_000:
        window -= output  # OpenAI reserves the output's share, and refuses a longer prompt
    return [window, output, " ".join(abilities), efforts(model), *rates(model["cost"])]


def section(service, data):
    models = [one for group in data.values() for one in group.values() if one["type"] == "chat"]
    rows = {}
    for model in sorted(models, key=lambda one: len(one["id"])):  # the plainest name wins
        if ":" not in model["id"]:
            rows.setdefault(normalise(model["id"]), row(model))
    lines = (f'"{name}":{json.dumps(rows[name], separators=(",", ":"))}' for name in sorted(rows))
    return f'"{service}":{{\n' + ",\n".join(lines) + "\n}"


def main(version=VERSION):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["npm", "pack", "--silent", f"{PACKAGE}@{version}"], cwd=folder, check=True)
        with tarfile.open(next(Path(folder).iterdir())) as package:
            sections = []
            for service in (name for name, preset in PRESETS.items() if preset.hosted):
                path = f"package/dist/providers/data/{FILE_NAMES.get(service, service)}.json"
                if path in package.getnames():
                    sections.append(section(service, json.load(package.extractfile(path))))
                else:
                    print(f"Left out {service}. If the source names it otherwise, edit FILE_NAMES.")
    TABLE.write_text("{\n" + ",\n".join(sections) + "\n}\n")
    print(f"Wrote {TABLE.name} from {PACKAGE} {version}: {TABLE.stat().st_size:,} bytes.")


if __name__ == "__main__":
    main(*sys.argv[1:])
