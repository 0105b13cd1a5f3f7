from tests.support.model import say
from tui.runtime.config.models import BUILT_IN_TOOLS
from tui.runtime.protocol import commands, events
from tui.widgets.transcript.cards import QUIET_TOOLS


async def test_two_workspaces_in_one_process_share_no_settings_answers_or_undo(koda, project, home):
    (other := home / "other").mkdir()
    first = await koda('[[tools]]\nname = "mine"\ndescription = "Mine."\ncommand = "true"')
    second = await koda(folder=other)
    assert "mine" in {row.name for row in first.koda.tools()}
    assert "mine" not in {row.name for row in second.koda.tools()}

    await first.call("write_file", path="note", content="first", answers="s")
    await second.call("write_file", path="note", content="second", answers="y")
    await first.koda.perform(commands.Undo())
    assert not (project / "note").exists()
    assert (other / "note").read_text() == "second"


async def test_a_file_stays_secret_while_another_workspace_is_used(koda, project, home):
    (other := home / "other").mkdir()
    for folder in (project, other):
        (folder / "settings").write_text("A=1")
    (project / ".env").symlink_to("settings")
    first, second = await koda(), await koda(folder=other)
    await first.call("read_file", path="settings", answers="n")

    (project / ".env").unlink()
    assert isinstance(await second.call("read_file", path="settings"), events.CallFinished)
    ending = await first.call("read_file", path="settings", answers="n")
    assert isinstance(ending, events.CallRefused)


async def test_an_event_is_on_disk_before_a_listener_hears_it(koda, model):
    agent, saved = await koda(), []

    def look(event):
        if isinstance(event, events.ReplyFinished):
            saved.append(agent.runtime.session.conversation.file.path.read_text())

    agent.koda.subscribe(look)
    model.script(say("Written first."))
    await agent.prompt()
    assert "Written first." in saved[0]


async def test_the_lists_of_built_in_tools_agree_with_the_registry(koda):
    names = {tool.name for tool in (await koda()).toolbox.tools()}
    # `skill` needs a skill to exist, and a custom tool may take the name apply_patch.
    assert names ^ BUILT_IN_TOOLS == {"skill", "apply_patch"}
    assert set(QUIET_TOOLS) <= BUILT_IN_TOOLS
