"""What a data set comes to as a whole, in words and small tables. The terminal and the pages both show this."""

from dataclasses import dataclass, field

from viz.core.choice import Choice
from viz.core.tallies import Accuracy, ChoiceTally, DriftTally, LossTally, Tally
from viz.render import formats
from viz.render.rows import Row

_LOW_COVERAGE = 0.5


@dataclass
class Overview:
    figures: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    tables: dict[str, list[Row]] = field(default_factory=dict)
    calibration: list[Accuracy] = field(default_factory=list)


def overview(tally: Tally) -> Overview:
    if tally.drift.items:
        return _of_drift(tally.drift)
    return _of_choices(tally.choices) if tally.choices.items else _of_losses(tally.losses)


def of_choice(choice: Choice) -> Overview:
    tally = ChoiceTally()
    tally.add(choice)
    shares = {name: formats.share(share) for name, share in choice.probabilities.items()}
    rows = [
        {"option": name, "share": shares[name], "probability": formats.probability(logprob)}
        for name, logprob in choice.logprobs.items()
    ]
    return Overview(_coverage(tally), _coverage_notes(tally), {"Options": rows})


def _of_losses(tally: LossTally) -> Overview:
    figures = {"Items": f"{tally.items:,}", "Scored tokens": f"{tally.tokens:,}", "Loss": formats.cell(tally.loss)}
    highest = [{"item": entry.item, "loss": entry.loss, "text": entry.text} for entry in tally.highest]
    return Overview(figures, tables={"Highest losses": highest} if tally.items > len(highest) else {})


def _of_choices(tally: ChoiceTally) -> Overview:
    found = Overview({"Pairs" if tally.are_pairs else "Items": f"{tally.items:,}"}, _coverage_notes(tally))
    if tally.answered.items:
        found.figures["Accuracy"] = f"{formats.share(tally.accuracy)} of {tally.answered.items:,}"
    if tally.groups:
        rows = [{"value": value, "items": one.items, "accuracy": one.accuracy} for value, one in tally.groups.items()]
        found.tables[f"Accuracy by {tally.group_by}"] = rows
    found.figures |= _coverage(tally)
    if tally.answered.items and not tally.are_pairs:
        found.figures["Calibration error"] = formats.share(tally.calibration_error)
        found.calibration = [one for one in tally.calibration if one.items]
        found.tables["Calibration"] = [
            {"confidence": one.confidence, "accuracy": one.accuracy, "items": one.items} for one in found.calibration
        ]
    return found


def _coverage(tally: ChoiceTally) -> dict[str, str]:
    if tally.covered is None:
        return {}
    rather = [
        f"“{formats.visible(data)}” {formats.share(probability)}" + (f" in {count:,}" if tally.items > 1 else "")
        for data, count, probability in tally.rather
    ]
    figures = {"Covered": formats.share(tally.covered) if tally.covered >= 1e-3 else f"{tally.covered:.1e}"}
    return figures | ({"Likeliest other start": ", ".join(rather)} if rather else {})


def _coverage_notes(tally: ChoiceTally) -> list[str]:
    if tally.covered is None or tally.covered >= _LOW_COVERAGE:
        return []
    rather = f"start with “{formats.visible(tally.rather[0][0])}”" if tally.rather else "say something else"
    return [
        f"The options cover little of what the model would say, so their shares may mislead: it would rather {rather}. "
        "Spell the options as it does, or ask more plainly."
    ]


def _of_drift(tally: DriftTally) -> Overview:
    found = Overview({"Items": f"{tally.items:,}", "Tokens": f"{tally.tokens:,}"}, list(tally.notes))
    if tally.mean_kl is None:
        found.notes.append(
            "KL and top-1 agreement need one vocabulary on both sides and, for chat data, one chat template."
        )
    else:
        sign = "≥" if tally.kl_is_lower_bound else ""
        divergences = {"Mean KL": tally.mean_kl, "99th percentile": tally.p99_kl, "Maximum": tally.max_kl}
        found.figures |= {name: sign + formats.cell(value) for name, value in divergences.items()}
        found.figures["Top-1 agreement"] = formats.share(tally.top1_agreement)
    if tally.bits_per_byte_change is not None:
        sides = f"{tally.bits_per_byte_a:.4f} to {tally.bits_per_byte_b:.4f}"
        found.figures["Bits per byte"] = f"{sides} ({tally.bits_per_byte_change:+.4f})"
    names = ("item", "position", "after", "text", "difference", *(["kl"] if tally.mean_kl is not None else []))
    if tally.worst:
        found.tables["Worst tokens"] = [{name: getattr(token, name) for name in names} for token in tally.worst]
    return found
