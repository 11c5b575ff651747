"""JSON with something wrong in it."""

import copy
import json

from hypothesis import strategies as st

_ODD = [None, True, -1, 0, 10**30, 1e308, -1e308, float("nan"), "", "x", "\ud800", [], [None], [300], {}, {"a": []}]


def _places(value, path=()):
    keys = value if isinstance(value, dict) else range(min(len(value), 2)) if isinstance(value, list) else ()
    for key in keys:
        yield (*path, key)
        yield from _places(value[key], (*path, key))


def damaged(original):
    """The text of `original`, cut short, or with one value gone or of another kind."""

    def changed(path, odd):
        holder = data = copy.deepcopy(original)
        for key in path[:-1]:
            holder = holder[key]
        if odd is ...:
            del holder[path[-1]]
        else:
            holder[path[-1]] = odd
        return json.dumps(data)

    places, odd = list(_places(original)), [..., *_ODD]
    text = json.dumps(original)
    cut = st.integers(1, len(text) - 1).map(lambda length: text[:length])
    return st.one_of(st.builds(changed, st.sampled_from(places), st.sampled_from(odd)), cut)
