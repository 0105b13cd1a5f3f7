"""The tools that find files by name and by content."""

from tui.tools.define import builtin
from tui.tools.files import READS
from tui.tools.search.calls import (
    FindArguments,
    SearchArguments,
    prepare_find,
    prepare_search,
    summarise,
)

SEARCH_TOOLS = (
    builtin(
        "find_files",
        "Find files by glob, like *.py or src/**/*.ts.",
        FindArguments,
        prepare_find,
        summary=summarise,
        **READS,
    ),
    builtin(
        "search",
        "Search file contents by regex. context: lines around.",
        SearchArguments,
        prepare_search,
        summary=summarise,
        **READS,
    ),
)
