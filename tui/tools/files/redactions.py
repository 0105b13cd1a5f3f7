"""Lets the model change text whose secrets it sees only as a marker, without losing them."""

import re
from collections import defaultdict

from tui.runtime.protocol.tool import ToolError
from tui.runtime.util.secrets import MARKER, replace_secrets

# One character stands for the marker, so that no edit can match half of it. Decoded text never
# holds this one, since it is half of a surrogate pair.
_HIDDEN = "\udbff"
_PLACE = re.compile(f"{_HIDDEN}(\\d+){_HIDDEN}")
MARKER_REFUSED = (
    f"{MARKER} stands for a secret that koda hid from you, and saving it would lose the secret."
)


class Masked:
    """A text with its secrets hidden, which can put them back into a changed version."""

    def __init__(self, original: str) -> None:
        found: list[str] = []

        def number(secret: re.Match[str]) -> str:
            found.append(secret[0])
            return f"{_HIDDEN}{len(found) - 1}{_HIDDEN}"

        numbered = replace_secrets(original, number)
        self.has_secrets = bool(found)
        if found:  # A marker that the file really holds must come back too.
            numbered = re.sub(re.escape(MARKER), number, numbered)
        self._values = [found[int(place)] for place in _PLACE.findall(numbered)]
        self.text = _PLACE.sub(_HIDDEN, numbered)

    def from_model(self, text: str) -> str:
        return text.replace(MARKER, _HIDDEN) if self.has_secrets else text

    @staticmethod
    def for_model(text: str) -> str:
        return text.replace(_HIDDEN, MARKER)

    def restore(self, changed: str) -> str:
        """Each marker gets the secret that followed the same text on its line."""
        if not self.has_secrets:
            return changed
        values, places = _by_label(self.text), _by_label(changed)
        filled: dict[int, str] = {}
        for label in values.keys() & places.keys():
            known = [self._values[number] for number in values[label]]
            if len(known) == len(places[label]):
                filled |= zip(places.pop(label), known, strict=True)
                del values[label]
            elif len(set(known)) == 1:
                filled |= dict.fromkeys(places.pop(label), known[0])
                del values[label]
        if places:  # Their lines were reworded, which is clear only if one secret is left over.
            spare = {self._values[number] for numbers in values.values() for number in numbers}
            waiting = [number for numbers in places.values() for number in numbers]
            if len(spare) != 1 or len(waiting) > sum(map(len, values.values())):
                raise ToolError(
                    f"Not written. {MARKER_REFUSED} koda puts a secret back only where it can "
                    "tell which one is meant. Leave the text before each marker as it is."
                )
            filled |= dict.fromkeys(waiting, spare.pop())
        first, *rest = changed.split(_HIDDEN)
        return first + "".join(filled[number] + text for number, text in enumerate(rest))


def _by_label(text: str) -> dict[str, list[int]]:
    """The markers' numbers, by the text that comes before each on its line."""
    labels = defaultdict(list)
    for number, before in enumerate(text.split(_HIDDEN)[:-1]):
        labels["".join(before.rpartition("\n")[2].split())].append(number)
    return dict(labels)
