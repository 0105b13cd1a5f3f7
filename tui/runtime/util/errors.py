"""Errors whose message is written for the user: the cause, then the next step."""


class KodaError(Exception):
    """Shown as it is, never as a traceback."""


class ConfigError(KodaError):
    """The configuration or the command line is at fault; exit status 2."""


def first_of(error: BaseException) -> BaseException:
    """The failure itself, however task groups have wrapped it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def explain(error: BaseException) -> str:
    error = first_of(error)
    if isinstance(error, KodaError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}"
