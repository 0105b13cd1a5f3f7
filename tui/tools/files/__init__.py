"""The tools that read and change one file or folder."""

from tui.runtime.protocol.tool import Availability
from tui.tools.define import builtin
from tui.tools.files.reading import ListArguments, ReadArguments, prepare_list, prepare_read
from tui.tools.files.writing import EditArguments, WriteArguments, prepare_edit, prepare_write

READS = {
    "availability": Availability.SUBAGENT,
    "parallel": lambda _: True,
    "asks": "if outside or secret",
}
WRITES = {"asks": "yes", "summary": lambda arguments: str(arguments.get("path", ""))}

FILE_TOOLS = (
    builtin(
        "read_file", "Read a text file, with line numbers.", ReadArguments, prepare_read, **READS
    ),
    builtin(
        "list_dir",
        "List a folder.",
        ListArguments,
        prepare_list,
        summary=lambda arguments: str(arguments.get("path") or "."),
        **READS,
    ),
    builtin("write_file", "Create or replace a file.", WriteArguments, prepare_write, **WRITES),
    builtin(
        "edit_file",
        "Replace exact text in a file. old must match once, unless replace_all.",
        EditArguments,
        prepare_edit,
        **WRITES,
    ),
)
