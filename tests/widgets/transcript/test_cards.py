"""Cards for calls that really ran."""

from tests.widgets.transcript.scenes import showing


async def test_a_failing_command_shows_its_output_and_says_its_status_once(koda):
    agent = await koda()
    await agent.call("run_command", answers="y", command="printf 'br%s' oken; exit $((128 + 9))")
    async with showing(*agent.events) as app:
        assert "✗ run_command" in app.text
        assert "│ broken" in app.text
        assert app.text.count("exit 137") == app.text.count("SIGKILL") == 1


async def test_an_edit_shows_its_diff_and_a_declined_one_does_not(koda, project):
    (project / "a.txt").write_text("one\ntwo\n")
    agent = await koda()
    await agent.call("read_file", path="a.txt")
    await agent.call("edit_file", answers="y", path="a.txt", old="two", new="three")
    await agent.call("edit_file", answers="n", path="a.txt", old="one", new="zero")
    async with showing(*agent.events, size=(80, 40)) as app:
        for row in ("✓ edit_file a.txt · +1 -1", "1   one", "2 - two", "2 + three", "⊘ edit_file"):
            assert row in app.text
        assert "zero" not in app.text
