import keyring
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keyring.backends import fail

from tests.support.program import run_koda
from tui.runtime.util.errors import ConfigError
from tui.runtime.util.secrets import Redactor, expand, redact, remember


def test_a_variable_is_filled_in_once_and_then_redacted(monkeypatch):
    monkeypatch.setenv("CODE", "abc-${OTHER}")
    assert expand("Bearer ${CODE} $CODE {CODE}") == "Bearer abc-${OTHER} $CODE {CODE}"
    assert redact("it is abc-${OTHER}!") == "it is [redacted]!"


def test_a_default_stands_in_for_an_unset_or_empty_variable(monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    assert expand("${UNSET:-very-verbose} ${EMPTY:-b} ${UNSET:-}.") == "very-verbose b ."
    assert redact("very-verbose") == "very-verbose"
    with pytest.raises(ConfigError, match="Export UNSET"):
        expand("${UNSET}")


@pytest.mark.parametrize(
    ("variable", "value", "is_redacted"),
    [
        ("DB_PASSWORD", "supersecret", True),
        ("MYSQL_PWD", "supersecret", True),
        ("DB_PASSWORD", "postgres", False),
        ("API_KEY", "ChangeMe", False),
        ("STAGE", "production", False),
        ("STAGE", "production-7f3a", True),
    ],
)
def test_a_plain_word_is_a_secret_only_under_a_secrets_name(
    monkeypatch, variable, value, is_redacted
):
    monkeypatch.setenv(variable, value)
    assert (redact(expand(f"${{{variable}}}")) != value) == is_redacted


def test_the_password_in_a_url_is_a_secret_by_itself(monkeypatch):
    monkeypatch.setenv("DATABASE", "postgres://app:supersecret@db.example/shop")
    expand("${DATABASE}")
    assert redact("password=supersecret") == "password=[redacted]"


def test_a_folder_is_no_secret(monkeypatch, project):
    monkeypatch.setenv("NOTES", str(project))
    assert redact(expanded := expand("${HOME} ${NOTES}")) == expanded


def test_a_secret_that_holds_another_is_redacted_whole():
    remember("12345678")
    remember("12345678-and-more")
    assert redact("12345678-and-more") == "[redacted]"


RELATED = ["12345678", "12345678-and-more", "78-and-then-12", "abababab"]


@given(st.lists(st.sampled_from([*RELATED, "12", "ab", "-and", " "])), st.integers(1, 20))
def test_pieces_are_redacted_as_the_whole_is_even_where_secrets_overlap(parts, size):
    for value in RELATED:
        remember(value)
    text, redactor = "".join(parts), Redactor()
    shown = [redactor.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join(shown) + redactor.held == redact(text)


def test_the_keyring_holds_what_koda_stored_in_it(project, home, monkeypatch):
    (home / "on_disk.py").write_text(
        "import pathlib, keyring.backend\n"
        "class Ring(keyring.backend.KeyringBackend):\n"
        "    priority = 1\n"
        "    def set_password(self, service, name, value):\n"
        "        (pathlib.Path.home() / f'{service}-{name}').write_text(value)\n"
        "    def get_password(self, service, name):\n"
        "        file = pathlib.Path.home() / f'{service}-{name}'\n"
        "        return file.read_text() if file.exists() else None\n"
    )
    settings = home / ".config/python_keyring/keyringrc.cfg"
    settings.parent.mkdir(parents=True)
    settings.write_text(f"[backend]\ndefault-keyring=on_disk.Ring\nkeyring-path={home}\n")
    monkeypatch.delenv("PYTHON_KEYRING_BACKEND", raising=False)
    stored = run_koda(project, "mcp", "secret", "notes", stdin="opensesame\n", check=True)
    assert "sesame" not in stored.stdout + stored.stderr

    monkeypatch.syspath_prepend(home)
    monkeypatch.setattr(keyring.core, "_keyring_backend", keyring.core.load_keyring("on_disk.Ring"))
    assert expand("${keyring:notes}") == "opensesame"
    assert redact("opensesame") == "[redacted]"
    with pytest.raises(ConfigError, match="koda mcp secret other"):
        expand("${keyring:other}")


def test_a_machine_without_a_keyring_is_told_the_other_way(monkeypatch):
    monkeypatch.setattr(keyring.core, "_keyring_backend", fail.Keyring())
    with pytest.raises(ConfigError, match=r"use \$\{VAR\}"):
        expand("${keyring:notes}")
