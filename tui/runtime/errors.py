"""Errors whose message is written for the user: the cause, then the next step."""


class KodaError(Exception):
    """Shown as it is, never as a traceback."""


class ConfigError(KodaError):
    """The configuration or the command line is at fault; exit status 2."""


def explain(error: BaseException) -> str:
    """One line for any failure, however task groups have wrapped it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, KodaError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}"
