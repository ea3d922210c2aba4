"""Working out, from a run's settings and templates, which inputs are shown and which questions are asked."""

from string import ascii_uppercase

from harness.core import NO, YES, Task
from harness.datasets.base import Dataset
from harness.errors import InputError
from harness.methods.concept import dataset_context
from harness.methods.questions import Question
from harness.prompting import Prompt
from harness.reading.vocabulary import Vocabulary
from harness.runner import Model
from harness.settings import RunSettings

Step = list[Question]


def default_prompt(dataset: Dataset) -> str:
    return dataset.config.prompt or "question"


def inputs_of(settings: RunSettings, prompt: Prompt, dataset: Dataset, model: Model) -> frozenset[str]:
    inputs: set[str] = set(settings.inputs or prompt.declared.inputs)
    if settings.inputs is None:
        prints_caption = "caption" in prompt.item_fields and prompt.declared.tasks is None
        prints_caption &= "caption" not in prompt.optional_fields or all(item.caption for item in dataset.items)
        inputs |= {"caption"} if settings.caption or settings.captions or prints_caption else set()
    if "image" in inputs and not (model.config.vision and dataset.has_images):
        inputs.remove("image")
        if settings.inputs or not inputs:
            lacking = f"dataset '{dataset.name}' has none" if model.config.vision else f"'{model.name}' cannot see them"
            raise InputError(f"This run needs images, but {lacking}.")
    if inputs == {"text"} and not any(item.text.strip() for item in dataset.items):
        raise InputError(f"{dataset.config.location}: no item has any text, and this run shows the model nothing else.")
    asked = {"caption"} & inputs | ({"text"} & inputs if settings.inputs else set())
    for name in asked - prompt.item_fields:
        raise InputError(f"{prompt.path} never prints item.{name}, so the model would not see it.")
    if settings.personas and "persona" not in prompt.variables:
        raise InputError(f"{prompt.path} never uses 'persona', so --personas would change nothing.")
    return frozenset(inputs)


def generates(settings: RunSettings, prompt: Prompt) -> bool:
    """Whether labels are read from generated text alone."""
    readout = settings.readout or prompt.declared.readout
    if readout == "score" and (prompt.declared.votes > 1 or settings.temperature):
        raise InputError("--readout score reads one label without sampling; it takes no temperature or panel prompt.")
    return readout == "generate" or prompt.declared.votes > 1 or settings.samples > 1 or bool(settings.temperature)


def steps_of(settings: RunSettings, prompt: Prompt, dataset: Dataset) -> list[Step]:
    """One step, or the two of a cascade. A step that the chosen template does not serve takes the dataset's own."""
    task = dataset.task(settings.task)
    tasks = [dataset.task("identification"), task] if settings.cascade and task.name != "identification" else [task]
    if not any(prompt.serves(each.name) for each in tasks):
        raise InputError(f"{prompt.path} is not a template for {task.name}: see its 'labels' and 'tasks'.")
    prompts = [prompt if prompt.serves(each.name) else Prompt(default_prompt(dataset)) for each in tasks]
    return [
        _questions(settings, dataset, *pair, given_sexist=i == 1)
        for i, pair in enumerate(zip(tasks, prompts, strict=True))
    ]


def _questions(settings: RunSettings, dataset: Dataset, task: Task, prompt: Prompt, given_sexist: bool) -> Step:
    if not prompt.serves(task.name):
        raise InputError(f"{prompt.path} is not a template for {task.name}: see its 'labels' and 'tasks'.")
    short, topic = prompt.declared.short_answers, dataset_context(dataset)["topic"]
    yes_or_no = {YES: "Yes", NO: "No"} if short else {YES: YES, NO: NO}
    if task.multi_label and "category" in prompt.variables and (short or not generates(settings, prompt)):
        # A list has no probability for each member, so each category is a question of its own.
        words = Vocabulary(yes_or_no)
        return [Question(task, prompt, words, given_sexist, category) for category in task.positives]
    labels = task.positives if given_sexist else task.labels
    declared: dict[str, str] = prompt.declared.labels or dict(dataset.config.words.items())
    if short:
        declared = yes_or_no if task.name == "identification" else dict(zip(labels, ascii_uppercase, strict=False))
    synonyms = dataset.config.words if short and task.name == "identification" else {}
    words = Vocabulary({label: declared.get(label, label) for label in labels}, topic, dict(synonyms.items()))
    return [Question(task, prompt, words, given_sexist)]
