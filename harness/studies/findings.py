"""What a comparison or an ablation finds: the content of report.json."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from harness.engines.costs import UsageRecord

Interval = list[float] | None
Scored = Mapping[str, Any]  # a system's metrics by their keys, with `intervals`, `slices` and what it cost


class Pair(TypedDict):
    a: str
    b: str
    metric: str
    difference: float
    interval: Interval
    p_value: float
    p_holm: float
    significant: bool
    only_a_right: int
    only_b_right: int
    mcnemar_p: float


class GateTest(TypedDict):
    part: str
    old: float | None
    new: float | None
    p_holm: float
    worse: bool


class Gate(TypedDict):
    worse: bool
    verdict: str
    tests: list[GateTest]


class WeakSlice(TypedDict):
    name: str
    n: int
    accuracy: float
    interval: list[float]
    rest: float  # the accuracy on all other items
    p_holm: float


class GridCell(TypedDict):
    name: str
    run: str
    test: float | None
    validation: float | None
    interval: NotRequired[Interval]


class Effect(TypedDict):
    factor: str
    level: str
    against: str
    effect: float
    interval: Interval
    pairs: int


class SeedSpread(TypedDict):
    name: str
    seeds: int
    mean: float
    deviation: float
    low: float
    high: float


class Trial(TypedDict):
    """A line of search.jsonl. The score is on the validation items that it saw."""

    name: str
    settings: list[dict[str, object]]  # of `harness.run`; a blend has one for each member
    outcome: str
    reason: str | None
    items: int
    score: float | None
    p_behind: float | None
    usd_per_item: float | None
    tokens_per_item: float | None
    seconds_per_item: float | None


class Tuning(TypedDict):
    verdict: str
    winner: str
    default_run: str
    metric: str
    gain: float
    interval: Interval
    p_value: float
    real_gain: bool
    candidates: int
    report: NotRequired[str]


class GridFindings(TypedDict, total=False):
    grid: str
    complete: bool
    factors: dict[str, list[str]]
    points: list[tuple[list[str], str]]
    cells: list[GridCell]
    effects: list[Effect]
    seed_spread: list[SeedSpread]
    best: GridCell | None
    choice: str
    hindsight: str
    spent: UsageRecord


class Findings(GridFindings):
    verdict: str
    dataset: str
    split: str
    task: str
    protocol: str | None
    metric: str
    n: int
    slices: dict[str, int]  # the items of each language, and of each "COLUMN: VALUE"
    languages: list[str]
    ranking: list[str]
    systems: Sequence[Scored]
    baselines: Sequence[Scored]
    pairs: list[Pair]
    bootstrap: dict[str, int]
    notes: list[str]
    slice_metric: str
    worst_slices: list[WeakSlice]  # of the best system
    human_ceiling: Sequence[Scored]
    suspects: list[str]  # the ids whose gold label is most in doubt
    prevalence: float | None
    gate: NotRequired[Gate]
    search: NotRequired[list[Trial]]
    published: NotRequired[Sequence[Scored]]
    report: NotRequired[str]
