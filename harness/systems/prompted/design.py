"""Working out, from a run's settings and dataset, which inputs are shown and which questions are asked."""

from collections.abc import Callable, Sequence
from functools import cache
from string import ascii_uppercase
from weakref import WeakKeyDictionary

from harness.config.entries import Config
from harness.config.settings import Input, RunSettings, Selection
from harness.config.strict import Strict
from harness.core.tasks import NO, OWN_DATA, YES, Task
from harness.data.dataset import Dataset
from harness.engines.session import Model, Session
from harness.support.errors import InputError, nearest
from harness.support.folding import squeeze
from harness.systems.prompted.questions import Question
from harness.systems.prompted.reading.vocabulary import Vocabulary
from harness.systems.prompted.rewriting import Rewriting, plan_rewriting
from harness.systems.prompted.templates import Prompt

Step = list[Question]

_READERS = WeakKeyDictionary[Session, Callable[[str], Prompt]]()  # so that a grid compiles each template once


class Design(Strict):
    """All of a prompted system but its examples. It needs no dataset and no template file."""

    settings: RunSettings
    task: Task
    subject: str
    inputs: tuple[Input, ...]
    templates: list[dict[str, str]]  # the sources of each step's
    generates: list[bool]  # for each step, whether labels are read from generated text alone
    asks_again: bool
    selection: Selection | None
    rewriting: Rewriting
    rubric: tuple[str, ...] = ()  # asked with the last of the templates


def design_of(session: Session, settings: RunSettings, dataset: Dataset) -> tuple[Design, list[Prompt]]:
    model, config = session.model(settings.model, settings.backend), session.config
    named = _READERS.setdefault(session, cache(Prompt))
    task, default = dataset.task(), model.config.prompt or dataset.config.prompt or "question"
    text = settings.template
    prompt = named(settings.prompt or default) if text is None else Prompt("template", {"template": text})
    known = {YES, NO, *(name for entry in config.tasks.values() for name in entry.classes)}
    for label in prompt.declared.labels.keys() - known:
        raise InputError(f"{prompt.path}: labels names the unknown class '{label}'. {nearest(label, known)}")
    inputs, tasks = _inputs(settings, prompt, dataset, model), _tasks(settings, task)
    # A step that the chosen template does not serve takes the dataset's own.
    served = any(map(prompt.serves, tasks))
    prompts = [prompt if prompt.serves(each) or not served else named(default) for each in tasks]
    for each, own in zip(tasks, prompts, strict=True):
        if not own.serves(each):
            name = each.name if served else task.name
            raise InputError(f"{own.path} is not a template for {name}: see its 'labels' and 'tasks'.")
    if settings.probe and not model.is_local:
        raise InputError(
            f"--probe reads a local model's hidden states, and '{model.name}' is on a server. Try --rubric."
        )
    rubric = (settings.questions or rubric_of(task, config)) if settings.rubric else ()
    if settings.rubric:
        if not rubric:
            raise InputError(f"--rubric needs yes-or-no questions. Add rubric = [...] to the entry of '{task.name}'.")
        asks_any = prompt.declared.short_answers and "question" in prompt.variables
        prompts.append(prompt if asks_any else named("question"))
    design = Design(
        settings=settings,
        task=task,
        subject=dataset.subject,
        inputs=inputs,
        templates=[each.sources for each in prompts],
        generates=[_generates(settings, each) for each in prompts],
        asks_again=(settings.readout or prompt.declared.readout) != "generate",
        selection=_selection(settings, dataset) if settings.shots else None,
        rewriting=plan_rewriting(settings, dataset, "caption" in inputs, prompt.declared.caption, True),
        rubric=rubric,
    )
    return design, prompts


def rubric_of(task: Task, config: Config) -> tuple[str, ...]:
    """Its parent's questions and its own. One with no entry takes those of its topic."""
    same_topic = (entry.rubric for entry in config.tasks.values() if task.topic and entry.topic == task.topic)
    inherited = rubric_of(task.parent, config) if task.parent else ()
    return tuple(dict.fromkeys([*inherited, *(task.rubric or next(same_topic, ()))]))


def _inputs(settings: RunSettings, prompt: Prompt, dataset: Dataset, model: Model) -> tuple[Input, ...]:
    inputs = set(settings.inputs or prompt.declared.inputs)
    if settings.inputs is None:
        prints_caption = "caption" in prompt.item_fields and prompt.declared.tasks is None
        prints_caption &= "caption" not in prompt.optional_fields or all(item.caption for item in dataset.items)
        if settings.caption or settings.captions or prints_caption:
            inputs.add("caption")
    if "image" in inputs and not (model.config.vision and dataset.has_images):
        inputs.remove("image")
        if settings.inputs or not inputs:
            lacking = f"dataset '{dataset.name}' has none" if model.config.vision else f"'{model.name}' cannot see them"
            raise InputError(f"This run needs images, but {lacking}.")
    if inputs == {"text"} and not any(item.text.strip() for item in dataset.items):
        raise InputError(f"{dataset.config.where}: no item has any text, and this run shows the model nothing else.")
    asked = {"caption"} & inputs | ({"text"} & inputs if settings.inputs else set())
    for name in asked - prompt.item_fields:
        raise InputError(f"{prompt.path} never prints item.{name}, so the model would not see it.")
    if settings.personas and "persona" not in prompt.variables:
        raise InputError(f"{prompt.path} never uses 'persona', so --personas would change nothing.")
    return tuple(sorted(inputs))


def _selection(settings: RunSettings, dataset: Dataset) -> Selection:
    voted = any(item.votes for item in dataset.select("train"))
    if settings.select == "agreement" and not voted:
        raise InputError(
            f"Dataset '{dataset.name}' has no individual annotators' votes, so there is no agreement to select by. "
            "Use --select random or similar."
        )
    return settings.select or ("agreement" if voted else "random")


def _generates(settings: RunSettings, prompt: Prompt) -> bool:
    readout = settings.readout or prompt.declared.readout
    if readout == "score" and (prompt.declared.votes > 1 or settings.temperature):
        raise InputError("--readout score reads one label without sampling; it takes no temperature or panel prompt.")
    return readout == "generate" or prompt.declared.votes > 1 or settings.samples > 1 or bool(settings.temperature)


def _tasks(settings: RunSettings, task: Task) -> list[Task]:
    return [task.root, task] if settings.cascade and task.parent else [task]


def steps_of(design: Design, prompts: Sequence[Prompt]) -> list[Step]:
    """One step, or the two of a cascade."""
    parts = zip(_tasks(design.settings, design.task), prompts, design.generates, strict=False)
    return [_questions(*each, given_found=place == 1) for place, each in enumerate(parts)]


def rubric_questions(design: Design, prompt: Prompt) -> list[Question]:
    tasks = (Task("rubric", question=text) for text in design.rubric)
    return [question for task in tasks for question in _questions(task, prompt, design.generates[-1], False)]


def _questions(task: Task, prompt: Prompt, generates: bool, given_found: bool) -> Step:
    short, labels = prompt.declared.short_answers, task.positives if given_found else task.labels
    yes_or_no = {YES: "Yes", NO: "No"} if short else {YES: YES, NO: NO}
    # A list has no probability for each member, so each class is a question of its own; so too where letters run out.
    one_by_one = (short or not generates) if task.multi_label else short and len(labels) > len(ascii_uppercase)
    if one_by_one and "category" in prompt.variables:
        words = Vocabulary(yes_or_no)
        return [Question(task, prompt, words, not generates, given_found, name) for name in task.positives]
    declared, synonyms = prompt.declared.labels or task.root.words, prompt.declared.synonyms or task.synonyms
    if short:
        declared = yes_or_no if task.binary else dict(zip(labels, ascii_uppercase, strict=False))
        synonyms = {label: (word,) for label, word in task.words.items()} or synonyms
    spelt = {label: declared.get(label, label) for label in labels}
    if len({squeeze(word) for word in spelt.values()} - {""}) < len(spelt):
        raise InputError(
            f"{prompt.path} asks for the classes of {task.name} by name, so each needs letters of its own."
        )
    allows_none = task.multi_label and task.benchmark == OWN_DATA and NO not in labels
    words = Vocabulary(spelt, task.root.topic, synonyms, allows_none)
    return [Question(task, prompt, words, not (generates or task.multi_label), given_found)]
