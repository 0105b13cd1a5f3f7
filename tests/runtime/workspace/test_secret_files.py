import pytest

from tui.runtime.util.secrets import redact
from tui.runtime.workspace import secret_files
from tui.runtime.workspace.secret_files import is_secret, is_secret_name, may_be_secret

BEGIN = "-----BEGIN OPENSSH PRIVATE KEY-----"
KEY = f"{BEGIN}\n{'b3BlbnNz' * 8}\n-----END OPENSSH PRIVATE KEY-----\n"
SECRET = """.env .envrc prod.env .env-production .env_local .env~ .ENV.bak #.env# .dev.vars
    terraform.tfstate terraform.tfstate.backup prod.tfvars id_ed25519_work id_rsa.old kubeconfig
    serviceAccountKey.json AuthKey_1.p8 _netrc .vault-token"""
ORDINARY = """.env.example example.env .env.dist .env-sample env.py vite-env.d.ts id_rsa.pub
    id_ed25519_work.pub id_rsa_test.go .environment secrets.py cert.pem main.tf"""


@pytest.mark.parametrize("name", [*SECRET.split(), *ORDINARY.split()])
def test_names(name):
    assert is_secret_name(name) == (name in SECRET.split())


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("notes.txt", f"The key:\n{KEY}", True),
        ("app.json", KEY.replace("\n", "\\n"), True),
        ("parse.py", f'if text.startswith("{BEGIN}"):\n    return loadPrivateKey(text)\n', False),
        ("README.md", f"{BEGIN}\n...\n-----END OPENSSH PRIVATE KEY-----\n", False),
        ("master.key", "0f" * 16, True),
        ("talk.key", "PK\x03\x04slides", False),
        ("quiz.key", "1 b\n2 c\n", False),
        (".npmrc", "save-exact=true\n", False),
        (".npmrc", "//r.example/:_authToken=${NPM_TOKEN}\n", False),
        (".npmrc", "//r.example/:_authToken=abc\n", True),
    ],
)
def test_content(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    assert is_secret(tmp_path / name) == expected


def test_a_scan_opens_only_the_usual_key_files():
    assert all(map(may_be_secret, ["a.pem", "deploy_key", ".npmrc", "tls.key", ".env"]))
    assert not any(map(may_be_secret, ["main.py", "keyboard.ts", "README.md"]))


def test_an_npmrc_loses_only_its_credentials(tmp_path):
    text = "save-exact=true\n//r.example/:_authToken=opensesame\n"
    (tmp_path / ".npmrc").write_text(text)
    assert secret_files.without_logins(text) == "save-exact=true\n"
    assert secret_files.redacts_logins(tmp_path / ".npmrc")
    assert redact(text) == text.replace("opensesame", "[redacted]")


@pytest.mark.parametrize(
    "text",
    [
        'export API_KEY="opensesame"\r\nDB=database/test.db\r\n',
        "\ufeffTOKEN=opensesame # ours\nREGION=us-east-1\n",
        '{"region": "us-east-1", "db": {"password":"opensesame"}}',
        "db:\n  host: db.example.com\n  password: opensesame\n",
        "URL=postgres://app:opensesame@db.example.com/shop\n",
        "machine db.example.com login app password opensesame\n",
    ],
)
def test_only_the_credentials_of_a_secret_file_are_redacted(tmp_path, text):
    (tmp_path / "file").write_text(text)
    secret_files.remember_values(tmp_path / "file")
    assert redact(text) == text.replace("opensesame", "[redacted]")
