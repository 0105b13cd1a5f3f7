"""The tools that read and change files."""

from tui.runtime.protocol.tool import Availability
from tui.runtime.providers.catalog import writes_patches
from tui.tools.define import builtin
from tui.tools.files import calls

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
        calls.ReadArguments,
        calls.prepare_read,
        **READS,
    ),
    builtin(
        "list_dir",
        "List a folder.",
        calls.ListArguments,
        calls.prepare_list,
        summary=lambda arguments: str(arguments.get("path") or "."),
        **READS,
    ),
    builtin(
        "write_file",
        "Create a file, or replace one you have read.",
        calls.WriteArguments,
        calls.prepare_write,
        **WRITES,
    ),
    builtin(
        "edit_file",
        "Replace exact text in a file. old must match once, unless replace_all. "
        "edits: several at once.",
        calls.EditArguments,
        calls.prepare_edit,
        **WRITES,
    ),
    builtin(
        "apply_patch",
        "Add, update, move or delete files with a *** Begin Patch ... *** End Patch patch.",
        calls.PatchArguments,
        calls.prepare_patch,
        asks="yes",
        summary=calls.summarise_patch,
        replaces="edit_file",
        suits=writes_patches,
    ),
)
