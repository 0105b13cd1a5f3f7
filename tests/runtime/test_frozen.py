from dataclasses import field, replace

from tui.runtime.frozen import frozen


@frozen
class Login:
    user: str
    password: str = field(default="", repr=False)
    attempt: int = field(default=0, compare=False)


@frozen
class Opened:
    pass


@frozen
class Closed:
    pass


def test_values_are_equal_by_their_class_and_fields():
    assert Login("a", "x") == Login("a", "x", attempt=2)
    assert Login("a", "x") != Login("a", "y")
    assert Opened() == Opened() != Closed()
    assert len({Login("a"), Login("a", attempt=1), Login("b"), Opened(), Opened(), Closed()}) == 4


def test_a_hidden_field_stays_out_of_the_repr():
    assert repr(replace(Login("a", "hunter2"), user="b")) == "Login(user='b', attempt=0)"
