"""The tours: what the guide does, and under each what the scripted model says."""

from collections.abc import Awaitable, Callable

from tui.demo.guide import Guide
from tui.demo.model import Script, call, found, say
from tui.runtime.protocol.commands import Reload

_TASK = "Find where tax is worked out, and who calls it."
_RUNNING = "2 of 2 tools"
_DIARY = "~/Private/diary.md"
_ROUND, _DEFAULT, _COMMENT = "Round tax", "Default rate", "Name the 2."
_REVIEW = (
    "I reviewed the changes. Address each of these comments.\n\n"
    f"src/tax.py:3\n> return round(amount * (1 + rate), 2)\n{_COMMENT}"
)


async def custom_tools(guide: Guide) -> None:
    guide.caption("Any command can be a tool. This project's koda.toml declares two.")
    await guide.question()
    await guide.hold(0)
    guide.chat.transcript.action_scroll_home()  # the question has pushed koda's name out of view
    await guide.hold(2.7)
    await guide.answer("y")
    guide.chat.transcript.action_scroll_end()
    await guide.see(guide.model.model)

    why = "sandboxed, they change nothing" if guide.has_sandbox else "mutating = false"
    guide.caption(f"The model calls them like built-ins, unasked: {why}.")
    await guide.prompt("Fix the type error. Any tax TODOs?", _fix_the_type_error())
    await guide.question()
    guide.caption("A change waits for you, with its diff.")
    await guide.hold(2.5)
    await guide.answer("y")
    guide.caption("One approval, and the same tool checks the fix.")
    await guide.finished()
    await guide.hold(3)

    await guide.enter("/tools")
    await guide.see("Subagent")
    guide.caption("/tools lists every tool: who gets it, whether it asks, and what it can reach.")
    await guide.hold(2.8)
    await guide.press("down")
    await guide.see("Find TODO comments")
    await guide.hold(2.8)


def _fix_the_type_error() -> Script:
    check, todos = yield say("", call("typecheck"), call("grep_todos", term="tax"))
    path = found(r"^(\S+):\d+: error: rate must be float, not str", check)[1]
    where, todo = found(r"^(\S+:\d+):.*TODO: (.*)", todos).groups()
    yield say(
        "The rate is passed as a string.", call("edit_file", path=path, old='"0.2"', new="0.2")
    )
    (check,) = yield say("", call("typecheck"))
    found("^No errors", check)
    yield say(f"Fixed, and the types check. There is a tax TODO at `{where}`: {todo}.")


async def plan_mode(guide: Guide) -> None:
    guide.caption("Shift+Tab turns on plan mode.")
    await guide.see(guide.model.model)
    await guide.hold(1.3)
    await guide.press("shift+tab")
    await guide.see("Withheld")
    guide.caption("Edits and custom tools are withheld: the model is not even offered them.")
    await guide.hold(2.5)

    guide.model.scripts[_TASK] = _investigate()
    await guide.prompt("Plan how to round tax to whole cents.", _plan_the_rounding())
    await guide.see("Not given")
    guide.caption("A subagent only reads. Its pane lists what it has, and what it was not given.")
    await guide.finished()
    await guide.hold(3)
    guide.caption("Nothing has changed. One key would carry out the plan.")
    await guide.hold(2.5)


def _plan_the_rounding() -> Script:
    (report,) = yield say("", call("delegate", task=_TASK))
    defined, called = found(r"defined at (\S+) and called at (\S+)\.", report).groups()
    yield say(
        "**Plan**\n\n"
        f"1. Round the result of `with_tax` to two places, in {defined}.\n"
        f"2. Check that its caller, {called}, doesn't round again.\n"
        "3. Remove the TODO, then run `typecheck`."
    )


def _investigate() -> Script:
    (hits,) = yield say("", call("search", pattern=r"with_tax\("))
    defined, line = found(r"^(\S+?):(\d+):\s*def ", hits).groups()
    called = found(r"^(\S+?:\d+):\s*return ", hits)[1]
    (source,) = yield say("", call("read_file", path=defined))
    found("TODO: round", source)
    yield say(f"`with_tax` is defined at `{defined}:{line}` and called at `{called}`.")


async def mcp(guide: Guide) -> None:
    guide.caption("/mcp adds a server. This one is koda's own, for a folder of notes.")
    await guide.see(guide.model.model)
    await guide.hold(1.3)
    await guide.enter("/mcp")
    await guide.see("MCP servers")
    await guide.hold(1.2)
    await guide.enter("notes")
    await guide.question()
    guide.caption("Nothing starts until you have seen its command and its grant.")
    await guide.hold(2.5)
    await guide.answer("e")
    await guide.see("Grant notes")
    rest = "No writes, no network." if guide.has_sandbox else "koda checks each call."
    guide.caption(f"The grant: two tools and one folder to read. {rest}")
    await guide.hold(3)
    await guide.press("ctrl+s")
    await guide.question()
    await guide.hold(0.7)
    await guide.answer("y")
    guide.caption("Now it starts, with that grant and no more.")
    if not guide.has_sandbox:
        await _start_without_a_sandbox(guide)
    await guide.see(_RUNNING)
    await guide.hold(1)
    await guide.close_screen()

    guide.caption("A call inside the grant runs.")
    await guide.prompt("When do we launch?", _find_the_launch())
    await guide.finished()
    await guide.hold(1.5)
    guide.caption("A call outside it is refused before the server hears of it.")
    await guide.prompt(f"Now read {_DIARY}", _try_the_diary())
    await guide.finished()
    await guide.hold(3.5)


async def _start_without_a_sandbox(guide: Guide) -> None:
    koda = guide.chat.koda
    if not koda.options.no_sandbox:
        await guide.see("failed")
        guide.caption("With no sandbox here it won't start, so the tour sets sandbox = false.")
        await guide.hold(3)
        entry = koda.config.mcp_server[0].model_dump(mode="json", exclude_defaults=True)
        await koda.save_settings(mcp_server=[entry | {"sandbox": False}])
        await koda.perform(Reload())
    await guide.until(lambda: guide.chat.asker or guide.shows(_RUNNING), "the server")
    if guide.chat.asker:
        guide.caption("Running outside a sandbox takes an approval of its own.")
        await guide.hold(2)
        await guide.answer("y")


def _find_the_launch() -> Script:
    (notes,) = yield say("", call("mcp__notes__search_notes", query="launch"))
    yield say(f"On {found(r'launches on (.+)[.]', notes)[1]}, your notes say.")


def _try_the_diary() -> Script:
    (refusal,) = yield say("", call("mcp__notes__read_note", id=_DIARY))
    found("is outside the grant", refusal)
    yield say("I can't: that file is outside the grant, and only you can widen it.")


async def tasks(guide: Guide) -> None:
    guide.caption("/task works in a copy of your files, in a tab of its own.")
    await guide.see(guide.model.model)
    await guide.hold(1)
    guide.model.scripts |= {_ROUND: _round_the_tax(), _DEFAULT: _default_the_rate()}
    guide.model.scripts[_REVIEW] = _name_the_digits()
    await guide.enter(f"/task {_ROUND}")
    await guide.question()
    await guide.press("alt+1")
    await guide.enter(f"/task {_DEFAULT}")
    await guide.question()
    guide.caption("Each question waits in its own tab. Alt+W goes to the next.")
    await guide.hold(1.5)
    await guide.answer("y")
    await guide.press("alt+w")
    await guide.question()
    await guide.answer("a")
    await guide.until(lambda: guide.chat.tab_state == "done", "the task to end")

    guide.caption("/diff is the review. d drops a hunk, and c comments on a line.")
    await guide.enter("/diff")
    await guide.see("print(subtotal)")
    await guide.hold(1.8)
    await guide.press("d")
    await guide.see("1 file")
    await guide.press("down", "c")
    await guide.see("Comment on")
    await guide.enter(_COMMENT)
    await guide.see("send 1 comment")
    await guide.hold(1)
    await guide.press("enter")
    await guide.see("It is named now.")
    await guide.until(lambda: not guide.chat.busy, "the task to end")

    guide.caption("m merges a task. Both changed tax.py, and both changes survive.")
    await _merge(guide)
    await guide.press("alt+2")
    await _merge(guide)
    await guide.enter("/diff")
    await guide.see("rate: float = 0.2")
    await guide.see("ndigits=2")
    await guide.hold(2.5)


async def _merge(guide: Guide) -> None:
    await guide.enter("/diff")
    await guide.see("drop hunk")
    await guide.press("m")
    await guide.see("Merge, and delete")
    await guide.hold(1)
    await guide.press("y")
    await guide.until(lambda: not guide.chat.options.task, "the main session")


def _round_the_tax() -> Script:
    taxed, summed = "amount * (1 + rate)", "sum(prices)\n"
    results = yield say(
        "",
        call("edit_file", path="src/tax.py", old=taxed, new=f"round({taxed}, 2)"),
        call("edit_file", path="src/cart.py", old=summed, new=f"{summed}    print(subtotal)\n"),
    )
    for result in results:
        found("^Changed", result)
    yield say("Tax is rounded to cents.")


def _default_the_rate() -> Script:
    edit = call("edit_file", path="src/tax.py", old="rate: float", new="rate: float = 0.2")
    (result,) = yield say("", edit)
    found("^Changed", result)
    yield say("The rate is 20% unless given.")


def _name_the_digits() -> Script:
    (result,) = yield say("", call("edit_file", path="src/tax.py", old=", 2)", new=", ndigits=2)"))
    found("^Changed", result)
    yield say("It is named now.")


TOURS: dict[str, Callable[[Guide], Awaitable[None]]] = {
    "custom-tools": custom_tools,
    "plan-mode": plan_mode,
    "mcp": mcp,
    "tasks": tasks,
}
