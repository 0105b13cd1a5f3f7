"""Runs the custom tools marked `check = true` before a turn that changed files may end."""

import os

from tui.runtime.agent.turn_record import TurnRecord
from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions.broker import Broker
from tui.runtime.protocol import events
from tui.runtime.protocol.agents import Agent
from tui.runtime.protocol.messages import ToolCall
from tui.runtime.protocol.results import as_told
from tui.runtime.util.errors import KodaError

MAX_RETRIES = 3


class Checks:
    def __init__(self, store: ConfigStore, turn: TurnRecord, broker: Broker, agent: Agent) -> None:
        self._store, self._turn, self._broker, self._agent = store, turn, broker, agent
        self._retries = 0

    async def failures(self, budget: int) -> dict[str, str]:
        """The output of each check that fails. Raises KodaError once the retries are used up."""
        failed = dict[str, str]()
        if not self._turn.files:
            return failed
        names = [tool.name for tool in self._store.config.tools if tool.check]
        for name in names:
            offered = self._broker.offer(self._agent)  # no custom tool in plan mode or a subagent
            if not offered.find(name) or self._turn.has_passed(name):
                continue
            call = ToolCall(f"check-{os.urandom(4).hex()}", name, "{}")
            ending = await self._broker.run(
                self._agent, call, budget // len(names), offered=offered
            )
            if isinstance(ending, events.CallFinished) and ending.result.exit_code != 0:
                failed[name] = as_told(ending.result)
        self._retries += bool(failed)
        if failed and self._retries > MAX_RETRIES:
            raise KodaError(
                f"Still failing after {MAX_RETRIES} more tries: {', '.join(failed)}. "
                "The changes are kept. Say what to try next, or undo them."
            )
        return failed


def request_to_fix(failures: dict[str, str]) -> str:
    outputs = (f"The check {name} failed:\n{output}" for name, output in failures.items())
    return "\n\n".join([*outputs, "Fix the cause. If your changes are not the cause, say so."])
