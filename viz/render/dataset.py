"""A data set as HTML: its overview, and a sortable table in which a click on a row shows that item's tokens."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from markupsafe import Markup

from viz.core.choice import Choice
from viz.core.comparison import Comparison
from viz.core.results import Result, peek, traces_of
from viz.core.tallies import Tally
from viz.render.assets import render
from viz.render.comparison import side_by_side
from viz.render.overview import Overview, of_choice, overview
from viz.render.passage import labelled_passage
from viz.render.rows import Row
from viz.render.spans import Remarks, no_remarks
from viz.render.tables import Outline, table, telling_columns


def overview_html(found: Overview) -> Markup:
    return render("overview.html", overview=found)


def item_html(result: Result, key: str = "", *, remarks: Remarks = no_remarks) -> Markup:
    """In the app, the item's traces have the keys `key/0`, `key/1` and so on."""
    keys = [key and f"{key}/{place}" for place in range(len(traces_of(result)))]
    if isinstance(result, Comparison):
        return side_by_side(result, (keys[0], keys[1]), remarks=remarks)
    if not isinstance(result, Choice):
        return labelled_passage(result, keys[0], remarks=remarks)
    options = Markup().join(
        labelled_passage(replace(trace, labels={"option": name}), own, remarks=remarks, brief=True)
        for (name, trace), own in zip(result.options.items(), keys, strict=True)
    )
    figures = "" if result.is_partial else overview_html(of_choice(result))
    return render("choice.html", choice=result, figures=figures, options=options)


def dataset_html(results: Iterable[Result], outline: Outline, tally: Tally, remarks: Remarks) -> Iterator[Markup]:
    """The items come first, as they finish. The style sheet puts the overview and the table above them."""
    first, results = peek(results)
    rows: list[Row] = []
    yield Markup('<div class="dataset">')
    for result in results:
        yield render("dataset_item.html", place=len(rows), content=item_html(result, remarks=remarks))
        tally.add(result)
        rows += table([result], "text", outline=outline).rows
    columns = telling_columns(table([first] if first else [], "text", outline=outline), rows)
    yield overview_html(overview(tally)) + render("dataset_table.html", columns=columns, rows=rows) + Markup("</div>")
