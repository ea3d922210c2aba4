"""A table of posts, and a server's answers to them that are right to a chosen degree."""

import math
import random
import re

from helpers import write_table
from loopback import asked, chance_of_yes, text_of

from harness.support.files import derived_seed


def noisy_posts(train=40, validation=100, test=60, flip_test=False, **columns):
    """Every third post is YES."""
    splits = ["train"] * train + ["validation"] * validation + ["test"] * test
    rows = [
        {"id": f"p{i}", "text": f"post number {i}.", "label": int((i % 3 == 0) != (flip_test and split == "test"))}
        | {"split": split}
        | {name: value(i) for name, value in columns.items()}
        for i, split in enumerate(splits)
    ]
    return write_table(rows)


def noisy_answer(skills, usual=0.5):
    """`skills` gives, for a phrase in the prompt, how many standard deviations then lie between the classes."""

    def answer(body):
        prompt = " ".join(map(text_of, body["messages"]))
        if not (numbers := re.findall(r"number (\d+)", asked(body))):
            return chance_of_yes(0.5)
        skill = next((skill for phrase, skill in skills.items() if phrase in prompt), usual)
        signal = skill * ((int(numbers[-1]) % 3 == 0) - 0.5) + random.Random(derived_seed(prompt)).gauss()
        return chance_of_yes(1 / (1 + math.exp(-signal)))

    return answer
