"""A server's answer as the model and the card get it."""

import json
from base64 import b64decode

import mcp_types as types

from tui.runtime.protocol.messages import Image
from tui.runtime.protocol.results import ToolResult
from tui.runtime.util import secrets
from tui.runtime.util.images import ImageError, load
from tui.runtime.util.text import head_and_tail, with_gap

MAX_TEXT = 1_000_000  # characters
MAX_IMAGES = 8


def convert(result: types.CallToolResult) -> ToolResult:
    parts: list[str] = []
    images: list[Image] = []

    def attach(what: str, media_type: str | None, data: str) -> None:
        label = f"{what}, {media_type or 'of no stated type'}, {len(data) * 3 // 4:,} bytes"
        if not (media_type or "").startswith("image/"):
            parts.append(f"[{label}: left out, as a model can't take this type]")
        elif len(images) == MAX_IMAGES:
            parts.append(f"[{label}: left out, as a result may have {MAX_IMAGES} images]")
        else:
            try:
                images.append(load(b64decode(data))[0])
                parts.append(f"[{label}]")
            except (ImageError, ValueError) as error:
                parts.append(f"[{label}: left out. {error}]")

    for block in result.content:
        match block:
            case types.TextContent():
                parts.append(block.text)
            case types.ImageContent() | types.AudioContent():
                attach(block.type, block.mime_type, block.data)
            case types.ResourceLink():
                parts.append(f"[link: {block.name} {block.uri}] {block.description or ''}".strip())
            case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
                parts.append(f"[resource {resource.uri}]\n{resource.text}")
            case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
                attach(f"resource {blob.uri}", blob.mime_type, blob.blob)

    # A server that sends both is meant to say the same in each.
    has_text = any(isinstance(block, types.TextContent) and block.text for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))

    # Redacted before it is cut, so that the cut can't split a secret.
    whole = "\n".join(parts) or "(no content)"
    text, dropped = secrets.redact(whole), 0
    redacted = text != whole
    if len(text) > MAX_TEXT:
        head, tail, dropped = head_and_tail(text, MAX_TEXT)
        text = with_gap(head, tail, dropped)
    is_error = bool(result.is_error)
    return ToolResult(text, is_error, images=tuple(images), dropped=dropped, redacted=redacted)


def convert_prompt(result: types.GetPromptResult) -> ToolResult:
    """One message from the user. A turn that the server wrote for the assistant is labelled."""
    content: list[types.ContentBlock] = []
    has_both = any(message.role != "user" for message in result.messages)
    for message in result.messages:
        label = [types.TextContent(type="text", text=f"[{message.role}]")] if has_both else []
        content += [*label, message.content]
    return convert(types.CallToolResult(content=content))


def convert_resource(result: types.ReadResourceResult) -> ToolResult:
    blocks = [types.EmbeddedResource(type="resource", resource=each) for each in result.contents]
    return convert(types.CallToolResult(content=list(blocks)))
