"""The prompts of all of a conversation's replies, from encoding it whole, where one for each would take its square."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from viz.backends.local.context import encode_chat
from viz.backends.local.vocabulary import Vocabulary
from viz.backends.replies import Prompted, ReplyFinder
from viz.core.prompt import Message


def prompted_replies(
    vocabulary: Vocabulary, finder: ReplyFinder, messages: list[Message], context_length: int | None
) -> Iterator[Prompted]:
    """When the context is full, its older half is dropped at once, so that the next replies share their start."""
    whole = encode_chat(vocabulary, messages, add_generation_prompt=False)
    spans = finder.spans(messages, whole.ids)
    places, ends = list(spans), [span.stop for span in spans.values()]
    room, pinned = context_length or len(whole.ids), int(messages[0].role == "system")
    done = 0
    while done < len(places):
        # The replies from `first` up to `last` are in one stretch, which starts after the reply before them.
        first = min(bisect_left(ends, ends[done] - room // 2) + 1, done) if ends[done] > room else 0
        last = max(bisect_right(ends, (ends[first - 1] if first else 0) + room), done + 1)
        start = places[first - 1] + 1 if first else pinned
        kept = messages[:pinned] + messages[start : places[last - 1] + 1]
        ids = encode_chat(vocabulary, kept, add_generation_prompt=False).ids
        own_spans, dropped, begun = finder.spans(kept, ids), start - pinned, done
        for place in places[done:last]:
            span, content = own_spans[place - dropped], messages[place].content
            if span.stop > room and done > begun:
                break
            done += 1
            words = ids[span.start : span.stop - 1]  # less the end of the turn
            if words and span.stop <= room and "".join(vocabulary.spell(words)) == content:
                yield Prompted(place, tuple(ids[: span.start]), words, dropped)
