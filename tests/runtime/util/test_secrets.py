import keyring
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keyring.backends import fail

from tests.support.program import run_koda
from tui.runtime.util.errors import ConfigError
from tui.runtime.util.secrets import Redactor, expand, is_credential, redact, remember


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
        ("AWS_REGION", "us-east-1", False),
        ("SORT_KEY", "created_at", False),
        ("AUTH_MODE", "oauth2-proxy", False),
        ("GIT_COMMIT", "4f1c2a9be07d4c1f8a3b5d6e7f8091a2b3c4d5e6", False),
        ("API_URL", "https://api.example.com/v1", False),
        ("GH", "ghp_" + "a1B2" * 9, True),
        ("NOTION", "Zx81kQm2Lp09sTt7Vb45nHy6Ew", True),
        ("SLACK_WEBHOOK_URL", "https://hooks.example/T0/Zx81kQm2Lp09sTt7Vb45nHy6", True),
    ],
)
def test_a_value_is_a_secret_by_its_name_or_by_its_form(monkeypatch, variable, value, is_redacted):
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


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("MAX_TOKENS", "4096", False),
        ("TOKENIZERS_PARALLELISM", "false", False),
        ("GIT_AUTHOR_NAME", "Someone", False),
        ("PWD", "/gone/folder", False),
        ("KEYBOARD", "dvorak", False),
        ("PGPASSWORD", "1234", True),
        ("apiKey", "abc", True),
        ("SECRET_KEY_BASE", "abc", True),
        ("DATABASE_URL", "postgres://app:pw@db/shop", True),
        ("DATABASE_URL", "postgres://db/shop", False),
    ],
)
def test_a_credential_is_told_from_a_setting(name, value, expected):
    assert is_credential(name, value) == expected


@pytest.mark.parametrize(
    ("text", "name"), [("${CODE}", "X-Api-Key"), ("--token=${CODE}", ""), ("x://a:${CODE}@b", "")]
)
def test_the_place_of_a_variable_can_show_that_it_is_secret(monkeypatch, text, name):
    monkeypatch.setenv("CODE", "opensesame")
    assert "sesame" not in redact(expand(text, name))


BODY = "Qk9EWQ+/" * 8
KEY = f"-----BEGIN EC PRIVATE KEY-----\n{BODY}\n{BODY}\n-----END EC PRIVATE KEY-----\n"


@given(st.sampled_from([KEY, KEY.replace("\n", "\\n")]), st.integers(1, 90))
def test_a_private_key_is_redacted_unseen_and_in_pieces(key, size):
    text, redactor = f"a\n{key}{BODY}", Redactor()
    shown = [redactor.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join(shown) + redactor.held == text.replace(BODY, "[redacted]", 2)
