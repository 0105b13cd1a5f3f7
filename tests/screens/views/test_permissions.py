from tests.support.views import HOSTILE, SPELT, highlight, opened, survives_a_tiny_terminal
from tui.runtime.config.saved import Rule
from tui.runtime.protocol.results import GrantLine

CONFIG = """\
[permissions]
deny = ["run_command(git push *)"]
allow = ["edit_file(docs/**)"]  # the manual

[[hook]]
event = "PostToolUse"
matcher = "Write|Edit"
command = "ruff format ."
"""


async def test_each_permission_has_its_source_and_can_be_revoked(console, project, snapshot):
    (project / "koda.toml").write_text(CONFIG)
    ui = await console()
    store = ui.store
    store.answers.session |= {Rule("edits")}
    store.answers.save([Rule("prefix", "npm install")])
    store.add_grants([GrantLine("shell", "network_hosts", "api.example.com:443")])
    await opened(ui, "/permissions", "run npm install …")
    await ui.matches(snapshot, "list")
    listed = ui.koda.permissions()
    for each in listed[1:3]:
        await highlight(ui, "down", each)
    await ui.press("ctrl+x")
    await ui.until(lambda: "npm install" not in ui.text, "the rule to go")
    assert "npm install" not in store.answers.file.read_text()


async def test_a_rule_in_a_file_is_removed_after_a_yes(small, project, snapshot):
    (project / "koda.toml").write_text(CONFIG)
    ui = await opened(await small(), "/permissions", "git push")
    await ui.press("ctrl+x")
    await ui.see("Remove this from koda.toml?")
    await ui.matches(snapshot)
    await ui.answer("y")
    await ui.until(lambda: not ui.store.deny, "the rule to go")
    assert (project / "koda.toml").read_text() == CONFIG.replace('"run_command(git push *)"', "")


async def test_with_none_it_says_how_to_add_one(small, snapshot):
    ui = await opened(await small(), "/permissions", "No rule")
    await ui.press("enter", "ctrl+x")
    await ui.matches(snapshot)


async def test_a_rule_is_shown_as_text(small):
    ui = await small()
    ui.store.answers.session |= {Rule("command", HOSTILE)}
    await opened(ui, "/permissions", SPELT)
    await survives_a_tiny_terminal(ui, "allow")
