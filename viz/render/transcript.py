"""A conversation as the page shows it: the branch on show, with its forks, and the overview of all branches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from markupsafe import Markup

from viz.core.conversation import Conversation, Turn
from viz.core.trace import shared_length
from viz.render.assets import render
from viz.render.passage import open_passage, passage
from viz.render.spans import Remarks, Spans, no_remarks


@dataclass
class Transcript:
    conversation: Conversation
    markdown: bool = True
    interactive: bool = True
    colour_own: bool = True  # the user's messages, where they have been scored
    remarks: Remarks = no_remarks

    def key(self, turn: Turn) -> str:
        return f"{self.conversation.id}/{turn.id}" if self.interactive else ""

    def after(self, turn_id: str | None, leaf: str | None, streaming: list[Turn] | None = None) -> Markup:
        """The turns that follow `turn_id`, down to `leaf`. Those in `streaming` are left empty, to be filled live."""
        path, children = self.conversation.path(leaf), self.conversation.children()
        first = next((place + 1 for place, turn in enumerate(path) if turn.id == turn_id), 0)
        parts = []
        for place in range(first, len(path)):
            turn, siblings = path[place], children[path[place].parent]
            side_by_side = turn.batch and turn is path[-1]
            shown = [sibling for sibling in siblings if sibling.batch == turn.batch] if side_by_side else [turn]
            parts.append(
                render(
                    "turn.html",
                    turn=turn,
                    shown=[(one, self._passage(one, shown, streaming or [])) for one in shown],
                    siblings=siblings,
                    is_last=turn is path[-1],
                    children=children,
                    system_changed=turn.system != (path[place - 1].system if place else ""),
                    is_streaming=turn in (streaming or []),
                    interactive=self.interactive,
                )
            )
        return Markup().join(parts)

    def _passage(self, turn: Turn, batch: list[Turn], streaming: list[Turn]) -> Markup | None:
        if turn in streaming:
            return open_passage(self.key(turn))
        if not turn.trace:
            return None
        spans = Spans.of(turn.trace, self.remarks(turn.trace.revision))
        if turn.role != "assistant" and not (self.colour_own or spans.has_flagged):
            return None
        if len(batch) > 1:
            own = [token.bytes for token in turn.trace.tokens]
            others = ([token.bytes for token in one.trace.tokens] for one in batch if one.trace)
            spans.parting = max((shared_length(own, other) for other in others if other != own), default=None)
        markdown = self.markdown and turn.role == "assistant" and not turn.stepping
        return passage(
            replace(turn.trace, finish="scored") if turn.is_open else turn.trace,  # it has no ending to name yet
            self.key(turn),
            markdown=markdown,
            spans=spans,
            tokens_per_second=turn.tokens_per_second,
            brief=turn.role != "assistant",
        )

    def overview(self) -> Markup:
        return render(
            "app/overview.html", rows=list(self._outline()), on_show=self.conversation.path(self.conversation.leaf)
        )

    def _outline(self) -> Iterator[tuple[Turn, int, str]]:
        """Each turn with the number of forks above it, and its text from where it leaves its elder siblings."""
        children = self.conversation.children()
        stack: list[tuple[Turn | None, int]] = [(None, 0)]
        while stack:
            turn, depth = stack.pop()
            below = children.get(turn.id if turn else None, [])
            stack += [(child, depth + (len(below) > 1)) for child in reversed(below)]
            if turn:
                siblings = children[turn.parent]
                elders = siblings[: siblings.index(turn)][-50:]
                common = max((shared_length(turn.content, elder.content) for elder in elders), default=0)
                start = turn.content.rfind(" ", 0, max(common - 25, 0)) + 1
                yield turn, depth, ("…" if start else "") + turn.content[start : start + 140]
