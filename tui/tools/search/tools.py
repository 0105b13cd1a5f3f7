"""The `find_files` and `search` tools. Their work is imported only once they are called."""

from functools import partial

from anyio import to_thread
from pydantic import Field

from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.tool import Action, CallContext
from tui.tools.define import Arguments, builtin
from tui.tools.files.paths import reach
from tui.tools.files.tools import READS

MAX_PATTERN_CHARS = 4000
MAX_CONTEXT_LINES = 50


class FindArguments(Arguments):
    glob: str = Field(min_length=1, max_length=MAX_PATTERN_CHARS)
    path: str = "."


class SearchArguments(Arguments):
    pattern: str = Field(min_length=1, max_length=MAX_PATTERN_CHARS, pattern=r"^[^\x00]*$")
    path: str = "."
    glob: str = Field("", max_length=MAX_PATTERN_CHARS)
    context: int = Field(0, ge=0, le=MAX_CONTEXT_LINES)
    ignore_case: bool = False
    files_only: bool = False


async def prepare_find(arguments: FindArguments, context: CallContext) -> Action:
    from tui.tools.search.finding import find

    effect = await to_thread.run_sync(reach, context, arguments.path)
    return Action(effect, partial(to_thread.run_sync, find, arguments.glob, effect.path, context))


async def prepare_search(arguments: SearchArguments, context: CallContext) -> Action:
    from tui.tools.search.matching import Query
    from tui.tools.search.searching import search

    effect = await to_thread.run_sync(reach, context, arguments.path)
    query = Query(arguments.pattern, arguments.ignore_case, arguments.context, arguments.files_only)
    return Action(effect, partial(search, query, effect.path, arguments.glob, context))


def summarise(given: Json) -> str:
    values = (given.get(key) for key in ("pattern", "glob", "path"))
    return " in ".join(str(value) for value in values if value not in (".", "", None))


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
