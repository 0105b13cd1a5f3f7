import ast
import inspect
import re
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import product
from pathlib import Path

import pytest
from textual._compositor import Compositor
from textual.app import App
from textual.geometry import Region
from textual.screen import Screen
from textual.widget import Widget
from textual.worker import Worker, WorkerFailed

from tests.support.model import say
from tui.terminal import textual_internals
from tui.terminal.textual_internals import BaseApp


async def test_any_part_of_the_screen_is_painted_as_textual_would_paint_it(console, model):
    model.script(say("\n\n".join(f"Paragraph **{n}**" for n in range(40))))
    ui = await console()
    await ui.turn()
    await ui.type("/")
    await ui.see("/help")
    ours, stock = ui.chat._compositor, Compositor()
    stock.reflow(ui.chat, ui.chat.size)

    def painted(compositor, crop):
        chops = compositor._render_chops(crop, lambda _: True)
        return [
            list(strip)
            for y in crop.line_range
            for (x, strip), end in zip(chops[y].items(), compositor.cuts[y][1:], strict=True)
            if x < crop.right and end > crop.x
        ]

    for (x, width), y, height in product([(0, 100), (0, 99), (5, 9), (99, 1)], range(27), (1, 4)):
        crop = Region(x, y, width, height)
        assert painted(ours, crop) == painted(stock, crop), crop


def private_names(tree):
    """Those that the code reads, sets, defines in a class, or imports from Textual."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.ClassDef):
            yield from (getattr(member, "name", "") for member in node.body)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("textual"):
            yield from (*node.module.split("."), *(alias.name for alias in node.names))


def private(tree):
    return {name for name in private_names(tree) if re.fullmatch(r"_[a-z]\w*", name)}


@cache
def defined_by(cls):
    """The private methods and attributes of one of Textual's classes."""
    source = inspect.getsource(cls)
    return set(re.findall(r"self\.(_[a-z]\w*)(?::.*)? = ", source)) | set(vars(cls))


def inherited(cls):
    bases = (base for base in cls.__mro__ if base.__module__.startswith("textual"))
    return set().union(*map(defined_by, bases))


def test_the_private_names_that_koda_uses_are_still_textuals():
    module = ast.parse(inspect.getsource(textual_internals))
    classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
    for node in classes:
        assert private(node) <= inherited(getattr(textual_internals, node.name)), node.name
    functions = [node for node in module.body if isinstance(node, ast.FunctionDef)]
    known = inherited(App) | inherited(Screen) | inherited(Worker)
    assert set().union(*map(private, functions)) - known == set()


def test_no_other_module_uses_or_overrides_a_private_name_of_textuals():
    """SLF001 does not see `self._name` in a subclass, or an import."""
    root, found = Path(textual_internals.__file__).parents[2], []
    for path in (root / "tui").rglob("*.py"):
        if "textual" not in (source := path.read_text()) or path.stem == "textual_internals":
            continue
        module = import_module(".".join(path.relative_to(root).with_suffix("").parts))
        for node in ast.parse(source).body:
            if isinstance(node, ast.ClassDef):
                names = private(node) & inherited(getattr(module, node.name))
            else:
                names = private(node) if isinstance(node, ast.ImportFrom) else ()
            found += [f"{path.relative_to(root)}: {name}" for name in names]
    assert not found


@pytest.mark.parametrize("is_exiting", [True, False])
async def test_a_worker_may_lose_its_screen_only_while_the_app_closes(is_exiting):
    async def focus_a_removed_widget():
        if is_exiting:
            app.exit()
        Widget().screen.focus()

    app = BaseApp()
    with suppress(WorkerFailed):
        async with app.run_test():
            await app.run_worker(focus_a_removed_widget).wait()
    assert (app.failure is None) == is_exiting
