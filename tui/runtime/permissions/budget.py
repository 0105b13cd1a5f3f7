"""Bounds one turn by `--max-steps` and `--max-cost`."""

from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.options import Options
from tui.runtime.util.errors import KodaError


class Budget:
    def __init__(self, options: Options) -> None:
        self._max_steps, self._max_cost = options.max_steps, options.max_cost
        self._steps, self._cost, self._is_priced = 0, 0.0, True
        self.stop_reason = ""  # set by a hook that ends the turn

    def apply(self, event: events.Event) -> None:
        match event:
            case events.PromptSubmitted(steering=False):
                self._steps, self._cost, self._is_priced = 0, 0.0, True
            case events.TurnFinished():
                self.stop_reason = ""
            case events.ReplyFinished(usage=usage) | events.Compacted(usage=usage):
                self._steps += isinstance(event, events.ReplyFinished) and event.agent == MAIN
                if usage and usage.cost is not None:
                    self._cost += usage.cost
                elif usage or isinstance(event, events.ReplyFinished):
                    self._is_priced = False

    def check(self, agent_id: str) -> None:
        """Comes before each request, and raises KodaError once the turn has used its share."""
        if self.stop_reason:
            raise KodaError(self.stop_reason)
        if self._max_steps and self._steps >= self._max_steps and agent_id == MAIN:
            raise KodaError(f"Stopped at --max-steps {self._max_steps}. koda -c carries on.")
        if self._max_cost is None:
            return
        if not self._is_priced:
            raise KodaError(
                "Stopped, since --max-cost can't be held: this model's cost is not known. "
                "Give its price under [prices] in koda.toml, or use --max-steps."
            )
        if self._cost >= self._max_cost:
            raise KodaError(
                f"Stopped at --max-cost {self._max_cost:g}, after ${self._cost:.4f}. "
                "koda -c carries on."
            )
