"""`write_file`, `edit_file` and `apply_patch`."""

import stat
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from anyio import to_thread

from tui.runtime.protocol.effects import WritesFile, WritesFiles
from tui.runtime.protocol.tool import Action, CallContext, ToolError
from tui.runtime.util import diffs
from tui.runtime.util.text import decode_file, is_text
from tui.tools.files import edits, patches
from tui.tools.files.changes import Change, Target, carry_out
from tui.tools.files.paths import named

MAX_PATCHED_FILES = 200
FromModel = Callable[[str], str]


def _action(changes: Sequence[Change]) -> Action:
    files = tuple(WritesFile(change.target.path, change.diff) for change in changes)
    effect = files[0] if len(files) == 1 else WritesFiles(files)
    return Action(effect, partial(to_thread.run_sync, carry_out, changes))


async def write_file(path: str, content: str, context: CallContext) -> Action:
    target = await Target.open(context, path)
    return _action([await to_thread.run_sync(target.written, content)])


async def edit_file(
    path: str, steps: Sequence[tuple[str, str, bool]], context: CallContext
) -> Action:
    """Each step is the old text, the new, and whether to replace every match."""

    def rewrite(text: str, from_model: FromModel) -> str:
        for number, (old, new, everywhere) in enumerate(steps, 1):
            try:
                text = edits.replace(text, from_model(old), from_model(new), everywhere)
            except ToolError as error:
                which = f"No edit was made, as edit {number} of {len(steps)} failed. "
                raise ToolError(which * (len(steps) > 1) + str(error)) from None
        return text

    target = await Target.open(context, path)
    return _action([await to_thread.run_sync(target.edited, rewrite)])


async def apply_patch(patch: str, context: CallContext) -> Action:
    sections = await to_thread.run_sync(patches.parse, patch)
    if len(sections) > MAX_PATCHED_FILES:
        raise ToolError(f"A patch may have at most {MAX_PATCHED_FILES} sections. Split it.")
    changes: list[Change] = []
    for section in patches.merged(sections):
        target = await Target.open(context, section.path)
        moved = await Target.open(context, section.move_to) if section.move_to else target
        try:
            changes += await to_thread.run_sync(_patched, section, target, moved)
        except ToolError as error:
            raise ToolError(f"No file was changed. In {target.shown}: {error}") from None
    if len({change.target.path for change in changes}) < len(changes):
        raise ToolError("No file was changed: two sections name one file. Send two patches.")
    return _action(changes)


def _patched(section: patches.Section, target: Target, moved: Target) -> list[Change]:
    def rewrite(text: str, from_model: FromModel) -> str:
        chunks = [
            replace(c, old=list(map(from_model, c.old)), new=list(map(from_model, c.new)))
            for c in section.chunks
        ]
        return patches.apply(text, chunks)

    if section.action == "Add":
        return [target.written(section.content)]
    if section.action == "Update" and moved.path == target.path:
        return [target.edited(rewrite)]
    if named(target.context, target.given).is_symlink():
        raise ToolError("It is a link. Move or delete it with run_command.")
    deletion = target.deleted()
    if section.action == "Delete":
        target.refuse_if_changed_since_read()
        return [deletion]
    if moved.before is not None:
        raise ToolError(f"{moved.shown} exists. Delete it first, or choose another name.")
    change = target.edited(rewrite) if section.chunks else Change(target, target.before, "")
    content = change.after or b""
    shown = decode_file(content).text if is_text(content) else "[binary content]\n"
    diff = diffs.unified(moved.shown, None, shown.encode())
    mode = stat.S_IMODE(target.path.stat().st_mode)
    return [deletion, replace(change, target=moved, diff=diff, mode=mode)]
