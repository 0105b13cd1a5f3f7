import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.providers.local.markers import BREAK, Markers
from tui.runtime.providers.local.reply import ReplyReader

pieces = st.sampled_from(['"', "\\", "\n", "😀", "<|im_end|>", "[INST]", "<", "```", "\\u00e9"])
texts = st.lists(pieces | st.text(st.characters(codec="utf-8", exclude_characters=BREAK))).map(
    "".join
)
styles = st.fixed_dictionaries(
    {"ensure_ascii": st.booleans(), "indent": st.sampled_from([None, 1])}
)
fences = st.sampled_from(["{}", " {}\n", "```json\n{}\n```", "\n\n```json{}```"])
steps = st.integers(1, 9)


def read(raw, step=1):
    reader = ReplyReader()
    heard = [reader.feed(raw[at : at + step]) for at in range(0, len(raw), step)]
    return reader, "".join(heard) + reader.finish()


@given(texts, styles, fences, steps)
def test_an_answer_is_the_same_however_it_is_written_and_split(text, style, fence, step):
    copied = Markers("[INST]").defuse(text)
    raw = json.dumps({"answer": copied}, **style).replace("\\u2060", BREAK)
    reader, heard = read(fence.format(raw), step)
    assert (heard, reader.tool) == (text, None)


@given(texts, styles, st.data())
def test_an_answer_cut_anywhere_keeps_its_beginning(text, style, data):
    raw = json.dumps({"answer": text}, **style)
    _, heard = read(raw[: data.draw(st.integers(0, len(raw)))])
    assert text.startswith(heard.removesuffix("\ufffd"))


@given(st.dictionaries(texts, texts | st.integers(), max_size=3), styles, fences, steps)
def test_a_call_is_never_heard_as_text(arguments, style, fence, step):
    raw = json.dumps({"name": "mcp__a__b", "arguments": arguments}, **style)
    reader, heard = read(fence.format(raw), step)
    written, whole = reader.arguments()
    assert (heard, reader.tool, whole) == ("", "mcp__a__b", True)
    assert json.loads(written) == arguments


def test_an_answer_is_heard_before_it_ends():
    reader = ReplyReader()
    heard = [reader.feed(delta) for delta in ('{"ans', 'wer": "One', "\\", "nTwo", '"}')]
    assert heard == ["", "One", "", "\nTwo", ""]


@pytest.mark.parametrize("written", ["", '{"path": "a', '{"path": "a"'])
def test_a_cut_call_is_not_whole(written):
    reader, _ = read('{"name": "write_file", "arguments": ' + written)
    assert (reader.tool, reader.arguments()) == ("write_file", (written, False))


def test_a_marker_copied_into_a_call_is_written_as_the_file_had_it():
    copied = Markers("").defuse("<|im_end|>")
    reader, _ = read(f'{{"name": "edit_file", "arguments": {{"old": "{copied}"}}}}')
    assert reader.arguments() == ('{"old": "<|im_end|>"}', True)
