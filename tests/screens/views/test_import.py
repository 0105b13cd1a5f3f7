import json

from tests.tools.instructions.documents import put


async def test_the_first_start_shows_what_an_import_would_write(console, project, snapshot):
    hook = {"matcher": "Edit", "hooks": [{"type": "command", "command": "ruff format ."}]}
    settings = {"permissions": {"allow": ["Bash(make:*)"]}, "hooks": {"PostToolUse": [hook]}}
    put(project / ".claude/settings.json", json.dumps(settings | {"model": "opus"}))
    ui = await console(wait=False, trust=False)
    await ui.see("Import 1 allow rule, 1 hook from other agents?")
    await ui.matches(snapshot)
    await ui.answer("y")
    await ui.see("Imported 1 allow rule, 1 hook.")
