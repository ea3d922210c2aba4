"""Where the default prompt should put a definition, on validation items alone.

Run `python -m benchmarks.wordings` in a folder whose harness.toml has the tables `edos` and `harm-c`, and whose data/
holds EXIST's tweets and MAMI. Give the models `min_label_mass = 1e-9` there, so that every label is scored.
"""

from dataclasses import replace

import numpy as np

from harness.config.entries import load_config
from harness.config.settings import RunSettings
from harness.engines.session import Session
from harness.runs.experiment import Experiment, ask_together
from harness.scoring.registry import statistics
from harness.scoring.sheet import sheet_of
from harness.suites.catalogue import load_dataset
from harness.support.files import digest

MODELS = ("smollm-1.7b", "smolvlm", "smolvlm-500m")
_SEXIST = "it is itself sexist, it depicts a sexist situation, or it criticises sexist behaviour"
_MISOGYNISTIC = (
    "it shows hatred, hostility or contempt for women, for instance by insulting or demeaning them, or by calling for "
    "harm or discrimination"
)
DATASETS = {  # the subject, the term, its definition, and the items of each class
    "edos": ("post", "sexist", _SEXIST, 32),
    "exist-tweets": ("tweet", "sexist", _SEXIST, 24),
    "mami": ("meme", "misogynistic", _MISOGYNISTIC, 32),
    "harm-c": ("meme", "harmful", "it could harm a person, an organisation, a community or society", 24),
}


def layouts(subject: str, term: str, definition: str) -> dict[str, str]:
    item, question = '{% include "_item.j2" %}\n', f"Is this {subject} {term}?"
    rule, answer = f"A {subject} is {term} if {definition}.", " Answer Yes or No."
    return {
        "none": item + question + answer,
        "in the system message": f'{{% set system = "You are a content moderator. {rule}" %}}{item}{question}{answer}',
        "before the item": f"{rule}\n\n{item}{question}{answer}",
        "after the question": f"{item}{question} It is if {definition}.{answer}",
    }


def scores(session: Session, model: str, name: str) -> dict[str, list[float]]:
    """As many YES as NO items are asked about, and weighted to the split's own shares."""
    *concept, size = DATASETS[name]
    dataset = load_dataset(session.config, name)
    items = sorted(dataset.of_split("validation"), key=lambda item: digest(item.id))
    classes = [[item for item in items if item.gold("identification").label == label] for label in ("YES", "NO")]
    dataset = replace(dataset, items=[item for members in classes for item in members[:size]])
    weights = np.repeat([len(members) / size for members in classes], size)[:, None]
    experiments = {}
    for layout, text in layouts(*concept).items():
        template = '{% set labels = {"YES": "Yes", "NO": "No"} %}' + text
        options = {"split": "validation", "template": template, "inputs": ("text",) if name == "mami" else None}
        experiments[layout] = Experiment(session, RunSettings(model=model, dataset=name, **options), dataset)
    ask_together(list(experiments.values()))
    found = {layout: statistics(sheet_of(e.task, e.system.predict(e.items)))[0] for layout, e in experiments.items()}
    return {layout: [float(each[key](weights)[0]) for key in ("macro_f1", "auc")] for layout, each in found.items()}


def main() -> None:
    with Session(load_config()) as session:
        for model in MODELS:
            results = [scores(session, model, name) for name in DATASETS]
            for layout in results[0]:
                pairs = [result[layout] for result in results]
                cells = (f"{f1:.2f} / {auc:.2f}" for f1, auc in [*pairs, np.mean(pairs, axis=0)])
                print(f"| {model} | {layout} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
