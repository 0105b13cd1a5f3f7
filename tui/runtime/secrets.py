"""Secret values that koda has seen, so that they reach no screen, log, session or model."""

_known: list[str] = []
SHORTEST_SECRET = 8  # shorter values, such as "info" or "1", would blank ordinary text


def remember(value: str) -> str:
    if len(value) >= SHORTEST_SECRET and value not in _known:
        _known.append(value)
        _known.sort(key=len, reverse=True)
    return value


def redact(text: str) -> str:
    for value in _known:
        text = text.replace(value, "[redacted]")
    return text
