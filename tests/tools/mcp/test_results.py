from base64 import b64decode, b64encode
from io import BytesIO

import mcp_types as types
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image as Pillow

from tui.runtime.protocol.messages import Image
from tui.runtime.util import secrets
from tui.tools.mcp import results

HEADS = {"image/png": b"\x89PNG\r\n\x1a\n", "image/jpeg": b"\xff\xd8\xff\xe0"}
Pillow.new("RGB", (1, 1)).save(_file := BytesIO(), "PNG")
PNG = b64encode(_file.getvalue()).decode()


def converted(*content):
    return results.convert(types.CallToolResult.model_validate({"content": content}))


def text(words):
    return {"type": "text", "text": words}


def image(data, media_type="image/png"):
    return {"type": "image", "mimeType": media_type, "data": data}


@pytest.mark.parametrize("data", ["", "é", "AAAA", "not base64", PNG[:40]])
def test_an_image_that_is_none_never_reaches_a_provider(data):
    result = converted(image(data))
    assert not result.images
    assert "left out" in result.text


def test_a_mislabelled_or_wrapped_image_is_put_right():
    result = converted(image(f"{PNG[:4]}\n{PNG[4:]}", "image/jpeg"))
    assert result.images == (Image("image/png", PNG),)


DATA = (
    st.text()
    | st.just(PNG)
    | st.builds(
        lambda head, rest: b64encode(head + rest).decode(),
        st.sampled_from(list(HEADS.values())),
        st.binary(),
    )
)
MEDIA_TYPES = st.sampled_from([*HEADS, "audio/wav", ""])
RESOURCES = st.fixed_dictionaries({"uri": st.text(), "text": st.text()}) | st.fixed_dictionaries(
    {"uri": st.text(), "blob": DATA, "mimeType": MEDIA_TYPES | st.none()}
)
BLOCKS = st.one_of(
    st.text().map(text),
    st.builds(image, DATA, MEDIA_TYPES),
    RESOURCES.map(lambda resource: {"type": "resource", "resource": resource}),
)


@given(st.lists(BLOCKS, max_size=20))
def test_all_text_is_kept_and_every_image_is_one_that_providers_take(blocks):
    result = converted(*blocks)
    assert result.text
    assert all(block.get("resource", block).get("text", "") in result.text for block in blocks)
    assert len(result.images) <= results.MAX_IMAGES
    for each in result.images:
        assert b64decode(each.base64, validate=True).startswith(HEADS[each.media_type])


def test_no_cut_leaves_a_part_of_a_secret(monkeypatch):
    monkeypatch.setattr(results, "MAX_TEXT", 40)
    secret = secrets.remember("Z" * 12)

    @given(st.integers(0, 60), st.integers(0, 60))
    def holds(before, after):
        assert "Z" not in converted(text("a" * before + secret + "a" * after)).text

    holds()
