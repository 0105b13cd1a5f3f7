"""What the user is told about the tier in force."""

import sys

from tui.runtime.sandbox.helper import kernel, landlock
from tui.runtime.sandbox.launch import Tier

_GAPS = {
    Tier.NAMESPACES: (),
    Tier.LANDLOCK: (
        "A command can see that files outside the grant exist, and list other processes.",
    ),
    Tier.SEATBELT: (
        "This tier has not been run on a Mac.",
        "A process that starts a session of its own can outlive its command, still confined.",
        "Connections to a granted localhost port are not in the log.",
        "A command can see that files outside the grant exist.",
    ),
    Tier.NONE: ("Nothing confines a command: it can read, change and reach whatever you can.",),
}
SUMMARIES = {
    Tier.NAMESPACES: "Commands run in a sandbox that shows the project, installed tools and a "
    'private /tmp. With access="read", writes succeed and are then discarded, and nothing can '
    "be reached over the network, not even a background job.",
    Tier.LANDLOCK: "Commands run in a sandbox that opens the project, installed tools and "
    '$TMPDIR. With access="read", a write to the project fails, and nothing can be reached over '
    "the network, not even a background job.",
    Tier.SEATBELT: "Commands run in a sandbox that opens the project, installed tools and "
    '$TMPDIR, but not /tmp. With access="read", a write to the project fails and nothing can be '
    "reached over the network.",
    Tier.NONE: "Commands run with no sandbox, so each one needs the user's approval.",
}
_FOR_NAMESPACES = (
    "On Ubuntu 24.04 and later, allow user namespaces with an AppArmor profile or "
    "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. "
    "In Docker, pass `--security-opt seccomp=unconfined --security-opt systempaths=unconfined`."
)


def candidates() -> tuple[Tier, ...]:
    """Best first."""
    if sys.platform == "linux" and kernel.NUMBER:
        return (Tier.NAMESPACES, Tier.LANDLOCK)
    return (Tier.SEATBELT,) if sys.platform == "darwin" else ()


def gaps(tier: Tier) -> tuple[str, ...]:
    if tier == Tier.LANDLOCK and landlock.abi() < landlock.SIGNAL_ABI:
        return (*_GAPS[tier], "Before Linux 6.12, a command can signal your other processes.")
    return _GAPS[tier]


def advice(failures: dict[Tier, str]) -> str:
    if not candidates():
        return "koda has a sandbox for macOS, and for Linux on x86_64 and aarch64."
    lines = [f"The {tier} sandbox did not start ({why})." for tier, why in failures.items()]
    return " ".join([*lines, _FOR_NAMESPACES] if Tier.NAMESPACES in failures else lines)
