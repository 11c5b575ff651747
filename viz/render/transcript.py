"""A conversation as the page shows it: the branch on show, with its forks, and the overview of all branches."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from markupsafe import Markup

from viz.core.conversation import Conversation, Turn
from viz.core.tokens import shared_length
from viz.render.assets import render
from viz.render.body import Revision, revision
from viz.render.passage import open_passage, passage
from viz.render.spans import Remarks, Spans, no_remarks

_DRAWN_CHARACTERS = 4000  # about a screenful. The page asks for earlier turns as they come into sight.


@dataclass
class Transcript:
    conversation: Conversation
    markdown: bool = True
    interactive: bool = True
    colour_own: bool = True  # the user's messages, where they have been scored
    remarks: Remarks = no_remarks

    @property
    def names_models(self) -> bool:
        turns = list(self.conversation.turns.values())
        return len({turn.model for turn in turns if turn.role == "assistant"} - {""}) > 1

    def key(self, turn: Turn) -> str:
        return f"{self.conversation.id}/{turn.id}" if self.interactive else ""

    def after(self, turn_id: str | None, leaf: str | None, streaming: Sequence[Turn] = ()) -> Markup:
        """The turns that follow `turn_id`, down to `leaf`. Those in `streaming` are left empty, to be filled live."""
        path = self.conversation.path(leaf)
        first = next((place + 1 for place, turn in enumerate(path) if turn.id == turn_id), 0)
        first_drawn, characters = len(path), 0
        while first_drawn > first and (characters < _DRAWN_CHARACTERS or not self.interactive):
            first_drawn -= 1
            characters += len(path[first_drawn].text) + 100
        return self._turns(path, range(first, len(path)), first_drawn, streaming)

    def some(self, turn_ids: Collection[str], leaf: str | None) -> Markup:
        path = self.conversation.path(leaf)
        return self._turns(path, [place for place, turn in enumerate(path) if turn.id in turn_ids], 0, ())

    def _turns(self, path: list[Turn], places: Sequence[int], first_drawn: int, streaming: Sequence[Turn]) -> Markup:
        children, names_models, parts = self.conversation.children(), self.names_models, []
        for place in places:
            turn, is_last, is_undrawn = path[place], place == len(path) - 1, place < first_drawn
            siblings = children[turn.parent]
            batch = [one for one in siblings if one.batch == turn.batch] if turn.batch and is_last else [turn]
            shown = []
            for one in batch:
                text, actions = None, Markup()
                if one in streaming:
                    text = open_passage(self.key(one))
                elif not is_undrawn:
                    actions = self._actions(one, siblings, is_last=is_last, is_chosen=one is turn)
                    text = self._passage(one, batch, actions)
                shown.append((one, text, actions))
            is_reply = turn.role == "assistant" and not is_undrawn
            parts.append(
                render(
                    "turn.html",
                    transcript=self,
                    turn=turn,
                    shown=shown,
                    dropped=turn.trace.dropped_messages if is_reply and turn.trace else None,
                    system_changed=turn.system != (path[place - 1].system if place else ""),
                    is_streaming=turn in streaming,
                    is_undrawn=is_undrawn,
                    is_last=is_last,
                    names_models=names_models,
                )
            )
        return Markup().join(parts)

    def _actions(self, turn: Turn, siblings: list[Turn], *, is_last: bool, is_chosen: bool) -> Markup:
        if not self.interactive or turn.is_open:
            return Markup()
        place = {"siblings": siblings, "is_last": is_last, "is_chosen": is_chosen}
        return render("app/actions.html", turn=turn, key=self.key(turn), key_of=self.key, **place)

    def _passage(self, turn: Turn, batch: list[Turn], actions: Markup, *, with_body: bool = True) -> Markup | None:
        if not turn.trace:
            return None
        spans, is_reply = Spans.of(turn.trace, self.remarks), turn.role == "assistant"
        if not is_reply and not (self.colour_own or spans.has_flagged):
            return None
        if len(batch) > 1:
            own = [token.bytes for token in turn.trace.tokens]
            others = ([token.bytes for token in one.trace.tokens] for one in batch if one.trace)
            spans.parting = max((shared_length(own, other) for other in others if other != own), default=None)
        has_ended = not turn.is_open and not (turn.stepping and turn.trace.finish == "length")
        return passage(
            turn.trace if has_ended else replace(turn.trace, finish="scored"),  # it has no ending to name yet
            self.key(turn),
            markdown=self.markdown and is_reply and not turn.stepping,
            spans=spans,
            tokens_per_second=turn.tokens_per_second,
            brief=not is_reply,
            actions=actions,
            more=render("app/more_actions.html", turn=turn, key=self.key(turn)) if actions and is_reply else Markup(),
            with_body=with_body,
        )

    def stepping(self, turn: Turn) -> Markup:
        """The controls under a reply that is being stepped through."""
        if not turn.trace:
            return Markup()
        can_go_on = turn.trace.finish not in ("eos", "context")
        return render("app/stepping.html", key=self.key(turn), index=len(turn.trace.tokens), can_go_on=can_go_on)

    def revision(self, turn: Turn, unchanged: int) -> tuple[Revision, Markup]:
        """The end of the last turn, from its first changed token, and what stands under its text."""
        assert turn.trace
        actions = self._actions(turn, self.conversation.children()[turn.parent], is_last=True, is_chosen=True)
        update = revision(Spans.of(turn.trace, self.remarks), unchanged)
        return update, self._passage(turn, [turn], actions, with_body=False) or Markup()

    def overview(self, leaf: str | None) -> Markup:
        on_show = self.conversation.path(leaf) if leaf in self.conversation.turns else []
        return render("app/overview.html", rows=list(self._outline()), on_show=on_show, key=self.key)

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
