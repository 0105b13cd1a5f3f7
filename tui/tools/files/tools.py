"""The tools that read and change files. Their work is imported only once they are called."""

import re

from pydantic import Field

from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.tool import Action, Availability, CallContext, ToolError
from tui.runtime.providers.catalog import writes_patches
from tui.tools.define import Arguments, builtin

DEFAULT_LINES = 2000
MAX_EDITS = 100


class ReadArguments(Arguments):
    path: str
    offset: int = Field(1, ge=0, description="First line")
    limit: int = Field(DEFAULT_LINES, ge=1)


class ListArguments(Arguments):
    path: str = "."


class WriteArguments(Arguments):
    path: str
    content: str


class Edit(Arguments):
    old: str
    new: str
    replace_all: bool = False


class EditArguments(Arguments):
    path: str
    old: str | None = None
    new: str | None = None
    replace_all: bool = False
    edits: list[Edit] = Field([], max_length=MAX_EDITS)


class PatchArguments(Arguments):
    patch: str


async def prepare_read(arguments: ReadArguments, context: CallContext) -> Action:
    from tui.tools.files.reading import read_file

    return await read_file(arguments.path, arguments.offset, arguments.limit, context)


async def prepare_list(arguments: ListArguments, context: CallContext) -> Action:
    from tui.tools.files.reading import list_dir

    return await list_dir(arguments.path, context)


async def prepare_write(arguments: WriteArguments, context: CallContext) -> Action:
    from tui.tools.files.writing import write_file

    return await write_file(arguments.path, arguments.content, context)


async def prepare_edit(arguments: EditArguments, context: CallContext) -> Action:
    from tui.tools.files.writing import edit_file

    edits = arguments.edits
    if arguments.old or arguments.new or not edits:
        if arguments.old is None or arguments.new is None:
            raise ToolError("Give both `old` and `new`, or a list of such pairs as `edits`.")
        first = Edit(old=arguments.old, new=arguments.new)
        edits = edits if first in edits else [first, *edits]
    steps = [(edit.old, edit.new, edit.replace_all or arguments.replace_all) for edit in edits]
    return await edit_file(arguments.path, steps, context)


async def prepare_patch(arguments: PatchArguments, context: CallContext) -> Action:
    from tui.tools.files.writing import apply_patch

    return await apply_patch(arguments.patch, context)


def summarise_patch(given: Json) -> str:
    return ", ".join(re.findall(r"^\*\*\* \w+ File: *([^\r\n]+)", str(given.get("patch")), re.M))


READS = {
    "availability": Availability.SUBAGENT,
    "parallel": lambda _: True,
    "asks": "if outside or secret",
}
WRITES = {"asks": "yes", "summary": lambda arguments: str(arguments.get("path", ""))}

FILE_TOOLS = (
    builtin(
        "read_file",
        "Read text, an image, a notebook or a PDF.",
        ReadArguments,
        prepare_read,
        **READS,
    ),
    builtin(
        "list_dir",
        "List a folder.",
        ListArguments,
        prepare_list,
        summary=lambda arguments: str(arguments.get("path") or "."),
        **READS,
    ),
    builtin(
        "write_file",
        "Create a file, or replace one you have read.",
        WriteArguments,
        prepare_write,
        **WRITES,
    ),
    builtin(
        "edit_file",
        "Replace exact text in a file. old must match once, unless replace_all. "
        "edits: several at once.",
        EditArguments,
        prepare_edit,
        **WRITES,
    ),
    builtin(
        "apply_patch",
        "Add, update, move or delete files with a *** Begin Patch ... *** End Patch patch.",
        PatchArguments,
        prepare_patch,
        asks="yes",
        summary=summarise_patch,
        replaces="edit_file",
        suits=writes_patches,
    ),
)
