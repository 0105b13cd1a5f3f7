"""What a guided turn has been asked, taken from the end of the conversation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tui.runtime.agent.guided.ranking import terms_of
from tui.runtime.protocol.messages import AssistantMessage, Image, Message, UserMessage
from tui.runtime.util.text import clip

FEW_WORDS = 4  # A request with fewer of its own is likely to lean on the one before.
_REFERS_BACK = re.compile(
    r"\b(it|them|those|these|there|also|too|same|again|instead|still|no|plan)\b"
    r"|\bth(at|is)\b(?! \w+s\b)",
    re.IGNORECASE,
)
MAX_EARLIER_CHARS = 600
MAX_SHORT_CHARS = 1200
MAX_NOTES_CHARS = 2000


@dataclass(frozen=True)
class Task:
    request: str
    earlier: str = ""  # the exchange before this one, which "it" or "do that" may refer to
    notes: str = ""  # what koda has added since the last answer: a check's output, an attachment
    is_answered: bool = False  # The notes came after an answer, so they find fault with it.
    images: tuple[Image, ...] = ()
    results: tuple[str, ...] = ()  # of this turn's calls to custom tools and the like

    @classmethod
    def at_end_of(cls, messages: Sequence[Message]) -> "Task":
        prompts = [
            at for at, one in enumerate(messages) if isinstance(one, UserMessage) and one.typed
        ]
        answers = [
            at
            for at, one in enumerate(messages)
            if isinstance(one, AssistantMessage) and not one.calls
        ]
        last, answered = max(prompts, default=0), max(answers, default=-1)
        since = [one for one in messages[answered + 1 :] if isinstance(one, UserMessage)]
        earlier = ""
        request = messages[last].text
        if len(prompts) > 1 and (
            len(terms_of(request)) < FEW_WORDS or _REFERS_BACK.search(request)
        ):
            said = (messages[at].text for at in reversed(answers) if prompts[-2] < at < last)
            earlier = f"Earlier request: {clip(messages[prompts[-2]].text, MAX_EARLIER_CHARS)}"
            earlier += f"\nYour reply: {clip(next(said, '(none)'), MAX_EARLIER_CHARS)}"
        notes = clip("\n\n".join(one.text for one in since if not one.typed), MAX_NOTES_CHARS)
        images = tuple(image for one in since for image in one.images)
        return cls(request, earlier, notes, answered > last, images)

    @property
    def with_earlier(self) -> str:
        return f"{self.earlier}\n\nRequest: {self.request}".lstrip()

    @property
    def in_short(self) -> str:
        """Enough to tell what kind of request it is, without a long paste."""
        return replace(self, request=clip(self.request, MAX_SHORT_CHARS)).with_earlier

    @property
    def in_full(self) -> str:
        return "\n\n".join([self.notes, *self.results, self.with_earlier]).lstrip()
