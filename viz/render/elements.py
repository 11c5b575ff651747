"""A tree of HTML elements, and the edits that turn one such tree into another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypedDict


@dataclass(slots=True)
class Element:
    tag: str
    attributes: str  # as HTML, each after a space
    children: list[Node]


Node = Element | str  # a string is the HTML of exactly one element


class Edit(TypedDict):
    """Places are counted from the last child, so an edit needn't know what came before the part that it changes."""

    path: list[int]  # from the root down to the element whose children change
    drop: int  # how many children to take off its end
    html: str  # what to add after that


def to_html(nodes: Sequence[Node]) -> str:
    return "".join(
        [
            node if isinstance(node, str) else f"<{node.tag}{node.attributes}>{to_html(node.children)}</{node.tag}>"
            for node in nodes
        ]
    )


def edits(old: Sequence[Node], new: Sequence[Node], path: Sequence[int] = ()) -> Iterator[Edit]:
    kept = len(old) if old == new[: len(old)] else 0  # the usual case, at the speed of C
    for before, after in zip(old[kept:], new[kept:], strict=False):
        if before != after:
            if isinstance(before, str) or isinstance(after, str):
                break
            if (before.tag, before.attributes) != (after.tag, after.attributes):
                break
            yield from edits(before.children, after.children, [*path, len(old) - 1 - kept])
        kept += 1
    if kept < max(len(old), len(new)):
        yield {"path": list(path), "drop": len(old) - kept, "html": to_html(new[kept:])}
