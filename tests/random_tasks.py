"""Tables with a task of each shape, and a server that answers any question about them."""

import random
import re

from helpers import configure, picture, write_table
from loopback import asked, completion

from harness.support.files import derived_seed

SHAPES = ("yes-or-no", "choice", "several", "choice below", "several below")


def random_task(shape, seed, size=60, images=False):
    """Configures the dataset 'own', whose first task is 't'. An item's text gives its classes away."""
    chance = random.Random(f"{shape}{seed}")
    names = [f"class{letter}" for letter in "abcdef"[: chance.randint(2, 6)]]
    several, below = "several" in shape, "below" in shape
    configure("tasks", "top", question="Is it bad?", classes={"YES": "it is bad", "NO": "it is fine"})
    if shape == "yes-or-no":
        configure("tasks", "t", classes={"YES": "it is odd", "NO": "it is even"})
    else:
        configure(
            "tasks",
            "t",
            classes={n: f"it is {n}" for n in names},
            multi_label=several,
            **{"parent": "top"} if below else {},
        )
    rows = []
    for i in range(size):
        found = i % 2 if shape == "yes-or-no" else not below or i % 7 > 0
        chosen = {names[i % len(names)], *chance.sample(names, several * chance.randint(0, 2))} if found else set()
        label = ("NO", "YES")[found] if shape == "yes-or-no" else "|".join(sorted(chosen))
        split = "test" if i >= 0.8 * size else "validation" if i >= 0.6 * size else "train"
        rows.append({"id": f"p{i}", "text": f"post {i} {label.lower()}", "t": label, "top": int(found), "split": split})
        rows[-1] |= {"image": picture(f"{i}.png", (i, 200 * found, 9))} if images else {}
    tasks = {"t": {"column": "t"}} | ({"top": {"column": "top"}} if below else {})
    configure("datasets", "own", path=write_table(rows), tasks=tasks)
    return rows


def arbitrary_answer(body):
    """Fixed by the whole request."""
    words, chance = (
        re.findall(r"^([A-Z])\. ", asked(body), re.MULTILINE) or ["Yes", "No"],
        random.Random(derived_seed(body["messages"])),
    )
    weights = sorted((chance.random() + 0.05 for _ in words), reverse=True)
    top = {word: weight / sum(weights) for word, weight in zip(chance.sample(words, len(words)), weights, strict=True)}
    return completion(next(iter(top)), top)
