"""MAMI's scores of its two subtasks."""

from harness.scoring.hard import f1_of, has_golds
from harness.scoring.registry import Metric, Undefined
from harness.scoring.sheet import Array, Sheet
from harness.scoring.weighted import OfTotals, Statistic
from harness.suites.mami.dataset import NAME


def _two_sided_f1(sheet: Sheet, columns: slice, weighted: bool) -> Statistic:
    """Per column, the mean F1 of its positive and its negative class."""
    gold, said = sheet.gold[:, columns], sheet.predicted[:, columns]
    scored, answered = sheet.has_gold[:, None], (sheet.has_gold & sheet.answered)[:, None]
    positive, negative = (gold & scored, said & answered), (~gold & scored, ~said & answered)
    if weighted and not positive[0].any():
        raise Undefined("no gold item has a type of misogyny")
    if not weighted and not all((side[0] | side[1]).any() for side in (positive, negative)):
        raise Undefined("gold and predictions are all of one class")

    def combine(*sums: Array) -> Array:
        both = (f1_of(*sums[:3]) + f1_of(*sums[3:])) / 2
        return (both * sums[1]).sum(0) / sums[1].sum(0) if weighted else both

    return OfTotals(
        [block for truth, guess in (positive, negative) for block in (truth & guess, truth, guess)], combine
    )


def _applies(sheet: Sheet) -> bool:
    return sheet.task.benchmark == NAME and has_golds(sheet)


@Metric("MAMI A", _applies)
def mami_a(sheet: Sheet) -> Statistic:
    return _two_sided_f1(sheet, slice(-1, None), weighted=False)


@Metric("MAMI B", lambda sheet: _applies(sheet) and sheet.task.multi_label, headline=True)
def mami_b(sheet: Sheet) -> Statistic:
    return _two_sided_f1(sheet, slice(0, -1), weighted=True)
