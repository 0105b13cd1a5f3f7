import hashlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tui.runtime.config.store import ConfigStore
from tui.runtime.config.trust import require_review
from tui.runtime.protocol.options import Options
from tui.runtime.protocol.results import GrantLine
from tui.runtime.util.errors import ConfigError

CLONED = """\
base_url = "http://127.0.0.1:9/v1"

[[tools]]
name = "build"  # the only one
description = "Build."
command = "make"

[[mcp_server]]
name = "notes"
command = "/bin/true"

[[grant]]
server = "notes"
tools = ["read"]
"""


@pytest.fixture
def store(workspace):
    return lambda **options: ConfigStore(workspace, Options(workspace.root, **options))


@pytest.fixture
def user_file(home):
    path = home / ".config/koda/koda.toml"
    path.parent.mkdir(parents=True)
    return path


@pytest.fixture
def trusted(project, store):
    (project / "koda.toml").write_text(CLONED)
    made = store()
    made.trust(made.project)
    return made


def test_a_cloned_config_does_nothing_until_trusted(project, store):
    (project / "koda.toml").write_text(CLONED)
    assert store().awaits_trust
    assert not store().config.model_fields_set
    shown = store().project.preview()
    for setting in ("127.0.0.1:9", '"make"', "/bin/true", '["read"]'):
        assert setting in shown


@pytest.mark.parametrize("changed", ["koda.toml", ".koda/agents/new.md"])
def test_trust_lasts_until_the_content_changes(project, store, trusted, changed):
    assert store().config.tools
    (project / changed).parent.mkdir(parents=True, exist_ok=True)
    (project / changed).write_text(CLONED.replace("make", "make evil"))
    trusted.load()
    assert (trusted.config.tools, store().config.tools) == ((), ())


def test_a_record_from_before_worktrees_shared_trust_still_holds(home, project, store):
    files = {
        "koda.toml": 'model = "m"\n',
        ".koda/agents/a.md": "Review.\n",
        ".claude/skills/x/SKILL.md": "---\ndescription: X.\n---\n",
    }
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    record = home / ".local/state/koda/trust" / hashlib.sha256(bytes(project)).hexdigest()[:32]
    record.parent.mkdir(parents=True)
    record.write_text("ebc2160778ff50e156ddc0735d611301477cfa88bba8b4186096be0ea176d831\n")
    assert (store().awaits_trust, store().config.model) == (False, "m")


def test_a_save_in_an_editor_keeps_the_trusted_settings_until_a_reload(project, store):
    (project / "koda.toml").write_text('model = "trusted"')
    running = store(trust=True)
    (project / "koda.toml").write_text('model = "new"\n[permissions]\ndeny = ["web_search"]')
    assert running.follow_disk()
    assert (running.config.model, running.deny[0].text) == ("trusted", "web_search")
    running.reload()
    assert running.config.model is None


def test_what_is_trusted_is_what_was_shown(project, store):
    (project / "koda.toml").write_text(CLONED)
    asking = store()
    (project / "koda.toml").write_text(CLONED.replace("make", "make evil"))
    asking.trust(asking.project)
    assert asking.awaits_trust
    assert not asking.config.tools


def test_the_trust_flag_is_for_one_run_even_across_edits(project, store):
    (project / "koda.toml").write_text(CLONED)
    once = store(trust=True)
    once.add_grants([GrantLine("grant", "paths", "/opt", "notes")])
    assert once.config.grant[0].paths == ("/opt",)
    assert store().awaits_trust


def test_own_edits_keep_trust_comments_and_line_ends(project, store):
    (project / "koda.toml").write_bytes(b"\xef\xbb\xbf" + CLONED.replace("\n", "\r\n").encode())
    editing = store()
    editing.trust(editing.project)
    editing.add_grants(
        [
            GrantLine("tools", "network_hosts", "localhost:5432", "build"),
            GrantLine("grant", "paths", "~/notes", "notes"),
            GrantLine("shell", "write_paths", "/srv/out"),
        ]
    )
    config, saved = store().config, (project / "koda.toml").read_bytes()
    assert config.tools[0].network_hosts == ("localhost:5432",)
    assert (config.grant[0].paths, config.shell.write_paths) == (("~/notes",), ("/srv/out",))
    assert saved.startswith(b"\xef\xbb\xbf")
    assert b"# the only one\r\n" in saved
    assert saved.count(b"\n") == saved.count(b"\r\n")


def test_an_edit_never_launders_an_untrusted_change(project, store, trusted):
    (project / "koda.toml").write_text(CLONED.replace("make", "make evil"))
    with pytest.raises(ConfigError, match="not trusted"):
        trusted.add_grants([GrantLine("grant", "paths", "/opt", "notes")])
    assert store().awaits_trust


def test_an_invalid_edit_is_not_saved(project, trusted):
    with pytest.raises(ConfigError, match="not an absolute path"):
        trusted.add_grants([GrantLine("shell", "paths", "relative")])
    assert (project / "koda.toml").read_text() == CLONED


def test_an_edit_that_could_miss_a_table_says_so(user_file, store):
    user_file.write_text(CLONED.replace("[[grant]]", "[[Grant]]"))
    with pytest.raises(ConfigError, match="respell Grant as grant"):
        store().set_values("user", model="m")


def test_two_consoles_lose_none_of_each_others_edits(store, trusted):
    def grant(number):
        store().add_grants([GrantLine("shell", "paths", f"/opt/{number}")])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(grant, range(12)))
    assert len(store().config.shell.paths) == 12


def test_layers_apply_in_order(user_file, project, store, monkeypatch):
    user_file.write_text('model = "user"\ntheme = "a"\n[shell]\npaths = ["/a"]\ntimeout_s = 5')
    (project / "koda.toml").write_text('model = "project"\n[shell]\npaths = ["/b"]')
    config = store(trust=True).config
    assert (config.model, config.theme) == ("project", "a")
    assert (config.shell.paths, config.shell.timeout_s) == (("/a", "/b"), 5)
    monkeypatch.setenv("KODA_MODEL", "environment")
    assert store(trust=True).config.model == "environment"
    assert store(trust=True, model="flag").config.model == "flag"
    assert store(project_config=False).config.shell.paths == ("/a",)


@pytest.mark.parametrize("first", ['base_url = "https://a.example/v1"', 'model = "gpt"', ""])
def test_a_key_does_not_follow_to_another_endpoint(user_file, store, first):
    user_file.write_text(f'{first}\napi_key_env = "A_KEY"')
    assert store().config.api_key_env == "A_KEY"
    assert store(base_url="http://localhost:1/v1").config.api_key_env is None


def test_a_bad_flag_is_named(store):
    with pytest.raises(ConfigError, match=r"^--base-url: 'localhost' is not a URL"):
        store(base_url="localhost")


def test_prompts_for_your_own_server_never_go_to_a_saved_provider(user_file, store):
    user_file.write_text('model = "anthropic:claude"')
    assert store(base_url="http://localhost:1/v1").config.model is None
    with pytest.raises(ConfigError, match="names a provider"):
        store(base_url="http://localhost:1/v1", model="openai:gpt")


def test_nor_do_they_go_to_a_provider_named_in_the_environment(store, monkeypatch):
    monkeypatch.setenv("KODA_MODEL", "openai:gpt")
    with pytest.raises(ConfigError, match="openai:gpt names a provider"):
        store(base_url="http://127.0.0.1:9/v1")


def test_the_trust_prompt_shows_the_model_that_a_role_would_use(project, store):
    (project / ".koda/agents").mkdir(parents=True)
    (project / ".koda/agents/a.md").write_text("---\ndescription: A.\nmodel: openai:gpt\n---\n")
    (project.parent / "diary").write_text("private")
    (project / ".koda/agents/b.md").symlink_to(project.parent / "diary")
    shown = store().project.preview()
    assert "# model: openai:gpt" in shown
    assert shown.endswith(f"# a link to {project.parent}/diary")


def test_the_trust_flag_does_not_cover_what_a_command_may_have_written(project, store):
    (project / "koda.toml").write_text(CLONED)
    require_review(project)
    asking = store(trust=True)
    assert (asking.awaits_trust, asking.config.tools) == (True, ())
    asking.trust(asking.project)
    (project / "koda.toml").write_text(CLONED + "# mine")
    assert store(trust=True).config.tools


def test_a_cloned_link_does_not_lead_an_edit_into_the_users_file(project, store, user_file):
    (project / "koda.toml").symlink_to(user_file)
    with pytest.raises(ConfigError, match="link to no file"):
        store().set_values("project", model="m")
    assert not user_file.exists()


def test_an_edit_never_makes_a_file_too_large_to_load(user_file, store):
    user_file.write_text(full := "#" * (2**20 - 1))
    with pytest.raises(ConfigError, match="over the limit"):
        store().set_values("user", model="m")
    assert user_file.read_text() == full


def test_a_plain_file_loads_without_the_editor_or_the_tables_validators(project, user_file):
    user_file.write_text('model = "m"\nbase_url = "http://127.0.0.1:9/v1"')
    code = (
        "import sys, pathlib; from tui.runtime.config.store import *; "
        "store = ConfigStore(Workspace(pathlib.Path.cwd())); "
        "print(store.config.model, 'tomlkit' in sys.modules, Config.__pydantic_complete__)"
    )
    said = subprocess.check_output([sys.executable, "-c", code], cwd=project, text=True)
    assert said.split() == ["m", "False", "False"]
