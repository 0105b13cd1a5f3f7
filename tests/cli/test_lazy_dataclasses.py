import subprocess
import sys

PROGRAM = """
import inspect
from dataclasses import FrozenInstanceError, dataclass, field, replace

@dataclass(frozen=True, order=True, slots=True)
class Point:
    x: int
    tags: tuple = field(default=(), compare=False)

point = Point(1, ("a",))
print(point, inspect.signature(Point), Point.__eq__.__qualname__)
print(point == Point(1), point != replace(point, x=2), point < Point(2), point == 1)
print(len({point, Point(1), Point(2)}))
for change in (lambda: setattr(point, "x", 2), lambda: delattr(point, "x")):
    try:
        change()
    except FrozenInstanceError as error:
        print(error)
"""


def test_a_dataclass_behaves_as_it_always_does():
    lazily = "from tui.cli import lazy_dataclasses; lazy_dataclasses.install()"
    usual, lazy = (
        subprocess.check_output([sys.executable, "-c", start + PROGRAM], text=True)
        for start in ("", lazily)
    )
    assert lazy == usual
    assert usual.count("cannot") == 2
