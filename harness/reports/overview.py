"""One table over several tasks or datasets, as the papers print it: a row for each system."""

from collections.abc import Mapping, Sequence

from harness.reports.page import write_page, write_tables
from harness.reports.tables import Cell, Figure, Table
from harness.scoring.registry import METRICS, in_order, metrics_that_are
from harness.studies.findings import Findings
from harness.support.files import to_json, write_text
from harness.support.ownership import Outputs


def title_of(part: Findings) -> str:
    return f"{part['dataset']}: {part['task']}"


def overview_table(parts: Sequence[Findings]) -> Table:
    names = list(dict.fromkeys(system["name"] for part in parts for system in part["systems"]))
    header, groups, rows = ["System"], [("", 1)], {name: list[Cell]([name]) for name in names}
    for part in parts:
        systems = {system["name"]: system for system in part["systems"]}
        shown = [
            m
            for m in in_order({*metrics_that_are("headline"), part["metric"]})
            if any(m in s for s in systems.values())
        ]
        groups.append((f"{title_of(part)} ({part['n']})", len(shown)))
        for metric in shown:
            header.append(METRICS[metric].title)
            values = {name: system[metric] for name, system in systems.items() if metric in system}
            best = (
                (min if METRICS[metric].lower_is_better else max)(values.values())
                if len(set(values.values())) > 1
                else None
            )
            for name, row in rows.items():
                row.append(Figure(values.get(name), best=best is not None and values.get(name) == best))
    protocols = "; ".join(f"{title_of(part)}, {part['protocol']}" for part in parts if part["protocol"])
    caption = (
        "Hard and soft scores on each task, whose items are counted in brackets. The best of each column is in bold."
    )
    return Table("overview", caption, header, [list(rows.values())], groups, protocols or None)


def write_overview(parts: Sequence[Findings], outputs: Outputs) -> Mapping[str, object]:
    table, complete = overview_table(parts), all(part.get("complete", True) for part in parts)
    result = {"complete": complete, "parts": parts}
    with outputs.replaced() as draft:
        write_tables({table.name: table}, draft)
        write_page("overview.html", draft, table=table, parts={title_of(part): part for part in parts})
        write_text(draft / "report.json", to_json(result, 2))
    return {**result, "report": str(outputs.folder / "report.html")}
