"""For tests of commands: finding their processes, and running where a sandbox is needed."""

import itertools
import os

import psutil
import pytest

_numbers = itertools.count()


class Sleep:
    """A `sleep` that can be told from all others, whichever pid namespace it is in."""

    def __init__(self):
        self.seconds = f"600.{os.getpid()}0{next(_numbers)}"

    def __str__(self):
        return f"sleep {self.seconds}"

    @property
    def running(self):
        processes = psutil.process_iter(["cmdline"])
        return sum(each.info["cmdline"] == ["sleep", self.seconds] for each in processes)


async def sandboxed(koda, *tiers, **options):
    """A started koda, or a skip where the machine has no sandbox, or none of these tiers."""
    agent = await koda(**options)
    await agent.sandbox.detect()
    tier = agent.sandbox.tier
    if tier == "none" or (tiers and tier not in tiers):
        pytest.skip(f"the sandbox tier here is {tier}")
    return agent
