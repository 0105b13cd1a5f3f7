"""`@frozen`: a frozen dataclass that is quick to define.

`dataclass(frozen=True)` compiles six methods for each class, which was an eighth of koda's launch.
This compiles only `__init__`, and leaves it to the type checker to refuse assignments.
"""

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    cls.__doc__ = cls.__doc__ or cls.__name__  # or dataclass works one out from the signature
    made: Any = dataclass(cls, repr=False, eq=False)
    identity = attrgetter("__class__", *(each.name for each in fields(made) if each.compare))
    made.__eq__ = lambda self, other: (
        type(other) is type(self) and identity(self) == identity(other)
    )
    made.__hash__ = lambda self: hash(identity(self))
    made.__repr__ = _repr
    return cls


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__name__}({', '.join(shown)})"
