"""What a dataset's labels are about, in the words that templates use."""

import re
from typing import Any

from harness.datasets.base import Dataset

_ADJECTIVE = re.compile(r".*(?:ful|ous|ive|ic|ist|al|ing|ant|ent|able|ible|ory|ish|ate|safe|rude|ed)")


def dataset_context(dataset: Dataset) -> dict[str, Any]:
    """A concept of the user's own has no `topic`, so that no definition of sexism is sent with it."""
    config, subject = dataset.config, dataset.subject
    word = config.words.get("YES", "").lower().removeprefix("yes")
    own_concept = bool(config.definitions or config.question or not (word or "sexis").startswith(("sexis", "misog")))
    topic = "" if own_concept else "misogynistic" if config.format == "mami" or word.startswith("misog") else "sexist"
    asked = re.fullmatch(rf"Is this {subject} ([^?]+)\?", config.question or "")
    term = asked[1] if asked else topic or (word if _ADJECTIVE.fullmatch(word) else word and f'labelled "{word}"')
    if not (term or config.question):
        term = "to be flagged"
    if topic == "sexist" and config.format == "table":  # it has no definition to say so
        term += " towards women"
    usual = f"Should this {subject} be {term}?" if term.startswith("labelled") else f"Is this {subject} {term}?"
    return {
        "format": config.format,
        "subject": subject,
        "topic": topic,
        "definitions": config.definitions,
        "words": config.words,
        "term": term,
        "question": config.question or usual,
    }
