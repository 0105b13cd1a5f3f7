import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.widgets.approval.form import Field, Form

TITLED = [{"const": "r", "title": "Red"}, {"const": "g", "title": "Green"}]


def press(form, keys):
    named = ("send", "up", "down", "browse", "plan")
    return [form.key(*((key, None) if key in named else ("", key))) for key in keys][-1]


@pytest.mark.parametrize(
    ("schema", "text", "fault"),
    [
        ({"type": "string"}, " ", "required"),
        ({"type": "string", "maxLength": 2}, "abc", "at most 2 characters"),
        ({"type": "string", "format": "email"}, "me", "an email address"),
        ({"type": "string", "format": "date"}, "2030-02-30", "a date"),
        ({"type": "string", "format": "date-time"}, "2030-01-01T10:00", "like 2030"),
        ({"type": "integer"}, "1.5", "a whole number"),
        ({"type": "number"}, "nan", "a number"),
        ({"type": "number", "maximum": 1}, "1.5", "at most 1"),
        ({"type": "array", "items": {"anyOf": TITLED}, "minItems": 1}, "", "Choose at least 1"),
    ],
)
def test_a_wrong_value_is_explained(schema, text, fault):
    field = Field("name", schema, required=True)
    field.draft.insert(text)
    with pytest.raises(ValueError, match=fault):
        field.value()


def test_enter_alone_keeps_the_defaults_and_leaves_out_what_is_empty():
    defaults = {"text": "a", "size": 0.5, "flag": False, "one": "g", "many": ["r", "g"]}
    kinds = {
        "text": {"type": "string"},
        "size": {"type": "number"},
        "flag": {"type": "boolean"},
        "one": {"oneOf": TITLED},
        "many": {"type": "array", "items": {"enum": ["r", "g"]}},
    }
    fields = {name: kinds[name] | {"default": value} for name, value in defaults.items()}
    assert press(Form({"properties": fields | {"empty": {}}}), ["send"] * 7) == defaults


def test_space_ticks_and_a_skipped_required_field_stops_the_form():
    fields = {"name": {}, "many": {"type": "array", "items": {"anyOf": TITLED}}}
    form = Form({"properties": fields, "required": ["name"]})
    assert press(form, ["browse", "down", " ", "send", "send"]) is None
    assert press(form, ["x", "send", "send", "send"]) == {"name": "x", "many": ["g"]}


KEYWORDS = ["type", "items", "enum", "enumNames", "oneOf", "const", "default", "minimum", "title"]
WORDS = st.sampled_from([*KEYWORDS, "array", "boolean", "integer"])
JSON = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)


@given(st.dictionaries(WORDS, JSON), st.lists(st.sampled_from(["send", "down", "plan", " ", "1"])))
def test_any_schema_can_be_drawn_and_typed_into(fields, keys):
    form = Form({"properties": fields})
    values = press(form, [*keys, "send"])
    assert values is None or set(values) <= set(fields)
    assert 1 <= len(form.rows(36, 5, active=True)) <= 5


@given(st.dictionaries(WORDS, JSON), st.lists(st.integers(-1, 6)))
def test_any_row_of_any_form_can_be_clicked(fields, clicks):
    form = Form({"properties": fields})
    for row in clicks:
        shown = form.rows(36, 5, active=True)
        if form.click(row) is not None:
            assert shown[row].plain.strip("› ") == "Send"
