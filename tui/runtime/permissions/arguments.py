"""A call's arguments, from the model's text to a JSON object of bounded depth."""

import json

from tui.runtime.protocol.messages import Json, ToolCall
from tui.runtime.protocol.tool import ToolError

MAX_DEPTH = 64
_TOO_DEEP = f"Not run: the arguments are nested over {MAX_DEPTH} deep. Send simpler ones."


def arguments_of(call: ToolCall) -> Json:
    if call.truncated:
        raise ToolError("The call was cut off by the output limit and not run. Make a smaller one.")
    try:
        arguments = json.loads(call.arguments.strip() or "{}")
    except RecursionError:
        raise ToolError(_TOO_DEEP) from None
    except ValueError as error:
        advice = "Send them again."
        raise ToolError(f"Not run: the arguments are not JSON ({error}). {advice}") from None
    if not isinstance(arguments, dict):
        raise ToolError("Not run: the arguments must be a JSON object. Send them again.")
    if is_deeper_than(arguments, MAX_DEPTH):
        raise ToolError(_TOO_DEEP)
    return arguments


def is_deeper_than(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inside = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(is_deeper_than(each, depth - 1) for each in inside)
