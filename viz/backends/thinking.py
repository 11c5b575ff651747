"""The variables by which chat templates switch reasoning on and off."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

type Variables = dict[str, bool | str]


class ThinkingSwitch(NamedTuple):
    on: Variables
    off: Variables
    note_when_off: str = ""

    def variables(self, thinking: bool | None) -> Variables:
        return {} if thinking is None else self.on if thinking else self.off


USUAL_SWITCH = ThinkingSwitch(
    {"enable_thinking": True, "thinking": True}, {"enable_thinking": False, "thinking": False}
)
NO_SWITCH = ThinkingSwitch({}, {})
_HIGH: Variables = {"reasoning_effort": "high"}
_SWITCHES = (
    USUAL_SWITCH,
    ThinkingSwitch(_HIGH, {"reasoning_effort": "low"}, "This model always reasons, so it was asked for low effort."),
    ThinkingSwitch(_HIGH, {"reasoning_effort": "none"}),
)


def find_switch(prompt_with: Callable[[Variables], object], *refusals: type[Exception]) -> ThinkingSwitch:
    """The first switch whose two positions the template accepts, and writes differently."""
    for switch in _SWITCHES:
        with suppress(*refusals):
            if prompt_with(switch.on) != prompt_with(switch.off):
                return switch
    return NO_SWITCH
