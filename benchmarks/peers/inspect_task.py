"""The memes of items.jsonl as an Inspect task."""

import json
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, ContentImage, ContentText
from inspect_ai.scorer import exact


def sample(item: dict[str, str]) -> Sample:
    content = [ContentImage(image=item["image"]), ContentText(text=item["after"])]
    return Sample(input=[ChatMessageUser(content=content)], target=item["label"])


@task
def memes() -> Task:
    return Task([sample(json.loads(line)) for line in Path("items.jsonl").read_text().splitlines()], scorer=exact())
