"""Results as terminal text."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.errors import first_few, listing
from harness.progress import as_text

Result = Mapping[str, Any]
_FLAGS = {
    "generated": "were read from generated text, as the labels held little probability",
    "asked_again": "were asked once more, for the label alone",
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


def metrics(result: Result) -> None:
    from harness.metrics.summary import TITLES

    slices = result.get("slices", {})
    columns = {"all": result, **(slices if len(slices) > 1 else {}), **result.get("baselines", {})}
    columns |= {"uncalibrated": result["uncalibrated"]} if "uncalibrated" in result else {}
    rows = [
        [title, *(_score(part, name) for part in columns.values())] for name, title in TITLES.items() if name in result
    ]
    if "protocols" in result:
        for row in rows[:3]:
            row[0] += " (MemeWeaver)"
        official = [part.get("protocols", {}).get("official", {}) for part in columns.values()]
        names = ("accuracy", "macro_f1", "auc")
        rows[3:3] = [[f"{TITLES[name]} (official)", *(_score(part, name) for part in official)] for name in names]
    if rows:
        table(["", *(f"{name} ({part['n']})" if "n" in part else name for name, part in columns.items())], rows)
    line(
        f"{result['n']} items: {counts(result['counts'])}."
        + (" Brackets: 95% intervals." if "intervals" in result else "")
    )
    if "protocols" in result:
        kept = result["protocols"]["official"]["n"]
        line(f"MemeWeaver protocol: ties are sexist. Official protocol, and ICM: ties dropped ({kept} items kept).")
    elif 0 < result["n_gold"] < result["n"]:
        line(f"{result['n_gold']} items have a hard gold label.")
    if 0 < result["n_probs"] < result["counts"]["ok"]:
        line(f"Only {result['n_probs']} items have probabilities. The AUC ranks the others just on their side of 0.5.")
    for flag, count in result.get("flags", {}).items():
        if count:
            line(f"{count} items {_FLAGS[flag]}.")
    if result.get("fallback", {}).get("n") and "icm" in result:
        rule = result["fallback"]["rule"]
        line(f"Items without a label count as misses; ICM, official F1 and soft scores use: {rule}.")
    for name, reason in result["undefined"].items():
        line(f"{TITLES[name]} is undefined: {reason}.")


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


def run(result: Result) -> None:
    metrics(result)
    _usage(result)
    line(f"{'Saved' if result['complete'] else 'INCOMPLETE, saved'} in {result['folder']}")


def captions(result: Result) -> None:
    line(f"{result['n']} items: {counts(result['counts'])}.")
    _usage(result)
    line(f"Saved in {result['file']}")


def plan(result: Result) -> None:
    from harness.costs import describe_plan

    for step in result["steps"]:
        line(f"=== {step['step']}: {step['requests']} to send, {step['stored']} stored")
        for message in step["request"]:
            parts = (part if isinstance(part, str) else f"[image {part['image']}]" for part in message["content"])
            line(f"--- {message['role']}\n{''.join(parts)}")
    line(f"---\n{result['n']} items, {describe_plan(result)}")


def audit(result: Result) -> None:
    rows = [[name, counts(s["labels"]), counts(s["languages"]), s["n"]] for name, s in result["splits"].items()]
    table(["split", "labels", "languages", "items"], rows, text_columns=3)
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
