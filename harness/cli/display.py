"""Results as terminal text."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from harness.support.errors import first_few, listing
from harness.support.progress import as_text

Result = Mapping[str, Any]
_BRIEF = ("accuracy", "macro_f1", "auc")
_FLAGS = {
    "generated": "were read from generated text, as the labels held little probability",
    "asked_again": "were asked once more, for the label alone",
    "cut": "were longer than the classifier can read, so it saw only their start",
    "partial": "had a label outside the server's top probabilities",
    "irregular_votes": "had too few or too many votes",
    "conditional_missing": "answered NO and had no readable second step",
}


def line(text: str = "") -> None:
    print(as_text(text))


def table(header: Sequence[str], rows: Sequence[Sequence[object]], text_columns: int = 1) -> None:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in (cells[0], ["-" * width for width in widths], *cells[1:]):
        padded = (
            c.ljust(w) if i < text_columns else c.rjust(w) for i, (c, w) in enumerate(zip(row, widths, strict=True))
        )
        line("  ".join(padded).rstrip())


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _score(part: Result, metric: str) -> str:
    bounds = part.get("intervals", {}).get(metric)
    return number(part.get(metric)) + (f" [{bounds[0]:.2f}, {bounds[1]:.2f}]" if bounds else "")


def counts(values: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in values.items())


def _brief(title: str, parts: Mapping[str, Result]) -> None:
    """A row for each part."""
    from harness.scoring.registry import METRICS, in_order, metrics_that_are

    names = [name for name in in_order(metrics_that_are("headline")) if any(name in part for part in parts.values())]
    rows = [[name, part["n"], *(_score(part, metric) for metric in names)] for name, part in parts.items()]
    line()
    table([title, "items", *(METRICS[name].title for name in names)], rows)
    line()


def metrics(result: Result) -> None:
    from harness.scoring.registry import METRICS, in_order

    languages = {name: part for name, part in result.get("slices", {}).items() if isinstance(part.get("n"), int)}
    columns = {"all": result, **(languages if len(languages) > 1 else {}), **result.get("baselines", {})}
    columns |= {"uncalibrated": result["uncalibrated"]} if "uncalibrated" in result else {}
    rows = [[METRICS[name].title, *(_score(part, name) for part in columns.values())] for name in in_order(result)]
    if "protocols" in result:
        for row in rows[:3]:
            row[0] += " (MemeWeaver)"
        official = [part.get("protocols", {}).get("official", {}) for part in columns.values()]
        rows[3:3] = [
            [f"{METRICS[name].title} (official)", *(_score(part, name) for part in official)] for name in _BRIEF
        ]
    if rows:
        table(["", *(f"{name} ({part['n']})" if "n" in part else name for name, part in columns.items())], rows)
    for column in (name for name in result.get("slices", {}) if name not in languages):
        _brief(column, result["slices"][column])
    line(
        f"{result['n']} items: {counts(result['counts'])}."
        + (" Brackets: 95% intervals." if "intervals" in result else "")
    )
    if "protocols" in result:
        own, theirs = result["protocols"].values()
        line(f"MemeWeaver protocol: {own['rule']}. Official protocol, and ICM: {theirs['rule']} ({theirs['n']} kept).")
    elif 0 < result["n_gold"] < result["n"]:
        ties = f"; the votes on {result['n_ties']} are tied" if result.get("n_ties") else ""
        line(f"{result['n_gold']} items have a hard gold label{ties}.")
    if 0 < result["n_probs"] < result["counts"]["ok"]:
        line(f"Only {result['n_probs']} items have probabilities. The AUC ranks the others just on their side of 0.5.")
    for flag, count in result.get("flags", {}).items():
        if count:
            line(f"{count} items {_FLAGS[flag]}.")
    if result.get("fallback", {}).get("n") and "icm" in result:
        rule = result["fallback"]["rule"]
        line(f"Items without a label count as misses; ICM, official F1 and soft scores use: {rule}.")
    for name, reason in result["undefined"].items():
        line(f"{METRICS[name].title} is undefined: {reason}.")


def _usage(result: Result) -> None:
    spent = result["spent"]
    for title, used in (("Fitting: ", result.get("fitting")), ("", result["usage"])):
        if used and used["requests"]:
            cost = "" if used["cost"] is None else f", ${used['cost']:.4f}"
            line(
                f"{title}{used['requests']} replies, {used['input_tokens']:,} tokens in "
                f"({used['cached_tokens']:,} cached), {used['output_tokens']:,} out, {used['seconds']:.1f} s{cost}."
            )
    if result["usage"]["requests"]:
        cost = "" if result["usage"]["cost"] is None else f", for ${spent['cost'] or 0:.4f}"
        served = f" Served by {listing(result['served_by'], 3)}." if result.get("served_by") else ""
        line(f"{spent['requests']} replies are new{cost}.{served}")


def _at_work(result: Result) -> None:
    if best := result.get("published"):
        line(f"{best['name']}: macro-F1 {number(best['macro_f1'])}.")
    if point := result.get("operating_point"):
        targets = " and ".join(f"{name} {point[name]:g}" for name in ("precision", "recall") if point[name])
        line(
            f"Threshold {point['threshold']:.4g}, for {targets} with {point['confidence']:.0%} confidence, from "
            f"{point['validation_items']:,} validation items."
        )
        if "n_review" in point:
            line(
                f"{point['n_review']} items are for review; with them, recall is {number(point['recall_with_review'])}."
            )
    if at := result.get("at_prevalence"):
        shown = _score({"": at["precision"], "intervals": {"": at["interval"]}}, "")
        line(f"Precision if {100 * at['prevalence']:g}% of items are YES: {shown}.")
    usd, hours = result["per_million"].values()
    if hours:
        line(f"A million items would take {hours:,.1f} hours{'' if usd is None else f' and ${usd:,.2f}'}.")


def run(result: Result) -> None:
    metrics(result)
    _at_work(result)
    _usage(result)
    line(_saved(result))


def _saved(result: Result) -> str:
    return f"{'Saved' if result['complete'] else 'INCOMPLETE, saved'} in {result['folder']}"


def runs(result: Result) -> None:
    _brief("task", {each["task"]: each for each in result["runs"]})
    for each in result["runs"]:
        line(f"{each['task']}: {counts(each['counts'])}. {_saved(each)}")
    spent = result["runs"][-1]["spent"]
    cost = "" if spent["cost"] is None else f", for ${spent['cost']:.4f}"
    line(f"{spent['requests']} replies are new{cost}.")


def captions(result: Result) -> None:
    line(f"{result['n']} items: {counts(result['counts'])}.")
    _usage(result)
    line(f"Saved in {result['file']}")


def labelled(result: Result) -> None:
    line(f"{result['n']:,} rows: {counts(result['counts'])}.")
    if result["flagged"] is not None:
        review = "" if result["review"] is None else f", and {result['review']:,} are for review"
        line(f"{result['flagged']:,} are flagged{review}.")
    _usage(result)
    line(_saved({**result, "folder": result["file"]}))


def plan(result: Result) -> None:
    from harness.engines.dry_run import Plan, describe_plan

    for step in result["steps"]:
        line(f"=== {step['step']}: {step['requests']} to send, {step['stored']} stored")
        for message in step["request"]:
            parts = (part if isinstance(part, str) else f"[image {part['image']}]" for part in message["content"])
            line(f"--- {message['role']}\n{''.join(parts)}")
    line(f"---\n{result['n']} items, {describe_plan(cast(Plan, result))}")


def audit(result: Result) -> None:
    rows = [[name, counts(s["labels"]), counts(s["languages"]), s["n"]] for name, s in result["splits"].items()]
    table(["split", "labels", "languages", "items"], rows, text_columns=3)
    for name, classes in list(result["tasks"].items())[1:]:
        line(f"Task {name}: {counts(classes)}.")
    for note in result["notes"]:
        line(f"Note: {note}")
    duplicates = [f"same {g['same']}: {listing(g['items'])}" for g in result["duplicates_across_splits"]]
    for found, what in (
        (duplicates, "groups of duplicates across splits"),
        (result["unusable_images"], "unusable images"),
    ):
        line("\n  ".join([f"{len(found)} {what}.", *first_few(found, "--json")]))


def model(result: Result) -> None:
    if not result["works"]:
        line(f"'{result['model']}' does not answer: {result['answer']}")
        return
    prices, server = result["prices"], result["server"] or {}
    facts = {
        "Answer": f"{result['answer'][:80]!r}" + ("" if result["readable"] else ", which is not a plain label"),
        "Served by": result["served_by"],
        **{name.capitalize(): "yes" if result[name] else "no" for name in ("images", "probabilities", "thinking")},
        "Context length": f"{result['context_length']:,} tokens" if result["context_length"] else "unknown",
        "Price": f"${prices['input']:g} in and ${prices['output']:g} out per million tokens"
        if prices
        else "none known",
        "Not accepted": ", ".join(server.get("dropped", ())),
    }
    for name, value in facts.items():
        if value:
            line(f"{name + ':':16}{value}")
