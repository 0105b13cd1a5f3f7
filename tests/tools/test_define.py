from typing import Literal

from pydantic import Field

from tui.tools.define import Arguments, builtin


class Step(Arguments):
    state: Literal["open", "done"] = "open"


class Plan(Arguments):
    name: str = Field(max_length=9, description="Short")
    steps: list[Step]
    wait_s: float | None = None
    tries: int = Field(1, ge=1, le=3)
    quiet: bool = False


def test_a_schema_keeps_only_what_guides_a_model():
    state = {"type": "string", "enum": ["open", "done"]}
    assert builtin("plan", "Plans.", Plan, None).spec.parameters == {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "Short"},
            "steps": {"type": "array", "items": {"type": "object", "properties": {"state": state}}},
            "wait_s": {"type": "number"},
            "tries": {"type": "integer", "minimum": 1, "maximum": 3},
            "quiet": {"type": "boolean"},
        },
        "required": ["name", "steps"],
    }
