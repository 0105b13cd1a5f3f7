"""`make screenshots`: takes the pictures in docs/getting-started.md.

The installed koda runs in a pseudo-terminal, in a scratch home folder. Only the model is scripted.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from docs.casts.render import draw
from tests.support.model import ScriptedModel, call, say
from tests.support.terminal import KODA, Terminal

ROOT = Path(__file__).parents[1]
PICTURES = ROOT / "docs/images"
HOME_SHOWN = "/home/example"  # It stands for the scratch home, whose path is as long.
STILL_S = 1.0
ANSWERABLE = "or a key to answer"
TESTS = "python3 -m unittest"

FILES = {
    "shop/cart.py": """\
def subtotal(prices):
    return sum(prices)


def total(prices, discount_percent=0):
    # TODO: round to whole cents
    return subtotal(prices) - discount_percent
""",
    "shop/test_cart.py": """\
import unittest

from cart import total


class Cart(unittest.TestCase):
    def test_discount(self):
        self.assertEqual(total([30, 20], 10), 45)
""",
    "shop/.gitignore": "__pycache__/\n",
    "exports/prices.csv": "item,price\nmug,30\ncap,20\n",
    "Notes/launch.md": "The shop launches on 14 March.\n",
}
SETTINGS = f"""\
[[tools]]
name = "grep_todos"
description = "Find TODO comments matching a term."
command = "grep -rn 'TODO.*{{term}}' ."
args = ["term"]
mutating = false

[[tools]]
name = "tests"
description = "Run the unit tests and report failures."
command = "{TESTS}"
mutating = false
check = true
"""


class Camera(Terminal):
    def settle(self) -> None:
        """Waits until the screen has stopped changing."""
        shown, since = self.text, time.monotonic()

        def is_still() -> bool:
            nonlocal shown, since
            if self.text != shown:
                shown, since = self.text, time.monotonic()
            return time.monotonic() - since > STILL_S

        self.until(is_still, "a still screen")

    def press(self, keys: str, until: str) -> None:
        self.type(keys)
        self.see(until)

    def shoot(self, name: str, rows: int) -> None:
        self.resize(self._screen.columns, rows)
        self.settle()
        assert str(ROOT) not in self.text, f"{name} would show a local path:\n{self.text}"
        cells = []
        for y, line in enumerate(self._screen.display):
            shown = line.replace(os.environ["HOME"], HOME_SHOWN)
            cells.append([self._screen.buffer[y][x]._replace(data=c) for x, c in enumerate(shown)])
        picture = draw(cells).quantize(256, dither=Image.Dither.NONE)
        picture.save(PICTURES / f"{name}.png", optimize=True)
        print(f"{name}.png")


def fix_a_bug(term: Camera, model: ScriptedModel) -> None:
    old, new = "- discount_percent", "* (100 - discount_percent) / 100"
    model.script(
        call("read_file", path="cart.py"),
        call("edit_file", path="cart.py", old=old, new=new),
        call("run_command", command=TESTS, access="read"),
        say("`total` took the discount as an amount. It now takes it as a percentage."),
    )
    term.press("A 10% discount on 50 gives 40. Fix it.\r", ANSWERABLE)
    term.shoot("approval", 24)
    term.press("y", "passed after the last edit")
    term.shoot("turn", 27)
    term.press("/diff\r", "comment")
    term.shoot("diff", 14)
    term.press("\x1b", "/ commands")


def meet_the_sandbox(term: Camera, model: ScriptedModel) -> None:
    model.script(
        call("run_command", command="head ~/exports/prices.csv", access="read"),
        say("The sandbox keeps that file from me. You can grant it."),
    )
    term.press("/new\r", "/ commands")
    term.gone("discount")
    term.press("Which prices are in my export?\r", "No files changed")
    term.shoot("denial", 21)


def add_tools(term: Camera, project: Path) -> None:
    (project / "koda.toml").write_text(SETTINGS)
    term.press("/reload\r", ANSWERABLE)
    term.press("y", "Settings reloaded")
    term.press("/tools\r", "grep_todos")
    term.shoot("tools", 24)
    term.press("\x1b", "/ commands")


def grant_a_server(term: Camera) -> None:
    term.press("/mcp\r", "MCP servers")
    term.press("notes\r", ANSWERABLE)
    term.press("e", "Grant notes")
    term.shoot("mcp-grant", 16)


def main() -> None:
    PICTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as folder, ScriptedModel() as model:
        home = Path(folder)
        project = home / "shop"
        for name, text in FILES.items():
            (home / name).parent.mkdir(exist_ok=True)
            (home / name).write_text(text)
        os.environ.clear()
        os.environ.update(HOME=str(home), PATH=os.defpath, LANG="C.UTF-8", COLORTERM="truecolor")
        model.pages["/v1/models"] = {"data": [{"id": "scripted", "max_model_len": 128_000}]}
        with Camera([KODA, "--model", "scripted", "--base-url", model.url], project) as term:
            term.see(" ASK ")
            if "no sandbox" in term.text:
                sys.exit("The pictures need a sandbox. See koda doctor.")
            fix_a_bug(term, model)
            meet_the_sandbox(term, model)
            add_tools(term, project)
            grant_a_server(term)


if __name__ == "__main__":
    main()
