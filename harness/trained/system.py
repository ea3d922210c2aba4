"""Classifying items with a trained model."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

from harness.backends.weights import resolve_dtype
from harness.calibration import fit_decision
from harness.core import NO, YES, Item, Prediction
from harness.datasets.base import Dataset, content_hash
from harness.errors import InputError, listing
from harness.methods.rewriting import Key, key_of
from harness.progress import say
from harness.reading.replies import Reading
from harness.runner import Runner
from harness.settings import RunSettings
from harness.tasks import Decision
from harness.trained.checkpoints import Checkpoint, backbone_of, open_checkpoint, parts_of
from harness.trained.classifiers import Embedded, macro_f1, sentence_scorer
from harness.trained.description import Description
from harness.trained.embeddings import Embedder
from harness.trained.memes import Meme, MemeSource

_ORDERS = 20


class TrainedSystem:
    def __init__(
        self, runner: Runner, settings: RunSettings, dataset: Dataset, items: Sequence[Item], validation: Sequence[Item]
    ) -> None:
        self._runner, self._settings, self._dataset = runner, settings, dataset
        self._items, self._validation = items, validation
        self._entry, self.task = runner.config.model(settings.model), dataset.task(settings.task)
        self.checkpoint = self._zero_shot() if self._entry.architecture == "prompt-clip" else self._open()
        self.spec = spec = self.checkpoint.spec
        self.embedder = Embedder(self.checkpoint.backbone, spec.with_tokens, self._entry.device, runner.cache)
        self._check_fit()
        self.batch_size = settings.batch_size or spec.batch_size
        self.order_seed = spec.order_seed if settings.order_seed is None else settings.order_seed
        # The whole split even under --limit, so that a sample gets the threshold of the full run.
        self.fits_threshold = spec.architecture != "prompt-clip"
        self._fitted_on = dataset.of_split("validation") if validation and self.fits_threshold else []
        if self.order_seed is None and spec.graph_layers and any(map(_sorted_by_class, (items, self._fitted_on))):
            say("The file is sorted by class, which batch mates would give away. Using --order-seed 0.")
            self.order_seed = 0
        with_images = spec.architecture != "text" and self.checkpoint.backbone.sees_images
        wanted = [*items, *(self._fitted_on or validation)]
        self._source = MemeSource(runner, dataset, settings, wanted, with_images, spec.captioned, spec.caption)
        self._failed: dict[Key, Reading] = {}
        self._texts: dict[Key, str] = {}
        self.fitted: dict[str, Any] = {}
        self.decision = Decision()

    def _open(self) -> Checkpoint:
        settings, runner = self._settings, self._runner
        if settings.checkpoint is None:
            raise InputError(
                f"'{settings.model}' needs --checkpoint DIR. Make one with: harness train {settings.model} "
                f"--dataset {settings.dataset}"
            )
        return open_checkpoint(settings.checkpoint, settings.backbone, self._entry, runner.config, runner.cache)

    def _zero_shot(self) -> Checkpoint:
        entry, config = self._entry, self._dataset.config
        if self._settings.checkpoint:
            raise InputError(f"'{self._settings.model}' is zero-shot, and takes no --checkpoint.")
        topic = "misogynistic" if config.format == "mami" else "sexist"
        words: Mapping[Any, str] = config.words or {YES: topic, NO: f"non-{topic}"}
        sentences: Mapping[Any, str] = entry.sentences or {label: f"a {words[label].lower()} meme" for label in words}
        if config.definitions and not (entry.sentences or config.words):
            sentences = {label: f"a meme: {text}" for label, text in config.definitions.items()}
        dtype = resolve_dtype(entry.dtype, entry.device)
        spec = Description.checked(
            {"architecture": "prompt-clip", "labels": (YES, NO), "dtype": dtype, "training": {"sentences": sentences}},
            "harness.toml",
        )
        backbone = backbone_of(spec, parts_of(self._settings.backbone or entry.model, self._runner.cache), entry)
        if [part.config.model_type for part in backbone.parts] not in (["clip"], ["siglip"]):
            raise InputError(f"'{self._settings.model}' needs a CLIP or SigLIP backbone.")

        def score(rows: Any, batch_size: int) -> Any:
            return sentence_scorer(self.embedder, [sentences[YES], sentences[NO]])(rows, batch_size)

        return Checkpoint(Path(self._settings.model), spec, backbone, score, "")

    def _check_fit(self) -> None:
        spec, settings, folder = self.spec, self._settings, self.checkpoint.folder
        if spec.architecture != self._entry.architecture:
            raise InputError(f"{folder} holds a {spec.architecture} model, which '{settings.model}' is not.")
        if spec.labels != self.task.labels:
            raise InputError(f"{folder} predicts {spec.task} ({listing(spec.labels)}), not this {self.task.name} task.")
        if not spec.captioned and (settings.caption or settings.captions):
            raise InputError(f"{folder} was not trained with captions, so it takes none.")
        foreign = any(item.lang and item.lang[:2] != "en" for item in self._items)
        if spec.translated and foreign and not settings.translate_model:
            raise InputError(f"{folder} was trained on text translated to English. Give --translate-model.")

    def record(self) -> dict[str, Any]:
        backbone = self.checkpoint.backbone
        return {
            "model": {
                "name": self._settings.model,
                "backend": "trained",
                "checkpoint": self.checkpoint.fingerprint,
                "revision": "+".join(part.revision for part in backbone.parts),
                "dtype": backbone.dtype,
                **self.spec.model_dump(include={"architecture", "fusion", "graph_layers", "captioned"}),
                "sentences": self.spec.training.get("sentences"),
            },
            "batch_size": self.batch_size,
            "order": "file" if self.order_seed is None else f"shuffled with seed {self.order_seed}",
            "validation_hash": content_hash(self._fitted_on, self.task.name),
            **self._source.record(),
        }

    def prepare(self) -> None:
        self._source.read([*self._items, *(self._fitted_on or self._validation)])

    def score(self, memes: Embedded, batch_size: int, order_seed: int | None) -> float:
        predictions = memes.predict(self.checkpoint.scorer, batch_size, order_seed)
        return macro_f1(self.task, self.decision.apply(self.task, predictions))

    def scores_over_orders(self, memes: Embedded) -> list[float]:
        return [self.score(memes, self.batch_size, seed) for seed in range(_ORDERS)]

    def embedded(self, items: Sequence[Item]) -> Embedded:
        outcomes = dict(zip(map(key_of, items), self._source.read(items), strict=True))
        self._failed |= {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, Reading)}
        memes = [outcome for outcome in outcomes.values() if isinstance(outcome, Meme) and not self._runner.planning]
        self._texts |= {key_of(meme.item): meme.text for meme in memes}
        self._runner.unload()
        with self._runner.timed():
            return Embedded(self.task, [meme.item for meme in memes], self.embedder(memes))

    def fit(self) -> list[Prediction]:
        """The threshold never comes from the split that is reported."""
        held = self.embedded(self._fitted_on or self._validation)
        predictions = held.predict(self.checkpoint.scorer, self.batch_size, self.order_seed)
        if self._fitted_on and predictions:
            self.decision, source = fit_decision(self.task, predictions), "validation"
        elif self.spec.cuts and self._settings.split not in ("validation", "all"):
            self.decision, source = Decision(self.spec.threshold, self.spec.cuts), "checkpoint"
        else:
            source = "default"
        self.fitted = {"threshold_from": source}
        return self._in_order(self._validation, held, predictions)

    def predict(self) -> list[Prediction]:
        tested = self.embedded(self._items)
        if self.spec.graph_layers and any(item.gold(self.task.name).label is not None for item in tested.items):
            self.fitted["macro_f1_by_order"] = self.scores_over_orders(tested)
        self.fitted["encoded"] = self.embedder.encoded
        predictions = tested.predict(self.checkpoint.scorer, self.batch_size, self.order_seed)
        return self._in_order(self._items, tested, predictions)

    def _in_order(self, items: Sequence[Item], memes: Embedded, predictions: Sequence[Prediction]) -> list[Prediction]:
        done = dict(zip(map(key_of, memes.items), self.decision.apply(self.task, predictions), strict=True))
        # An item that failed is missing from its batch and from the threshold, so no score is final without it.
        blocked = next((reading for reading in self._failed.values() if reading.status == "error"), None)
        return [
            self._unanswered(item, failure)
            if (failure := blocked or self._failed.get(key_of(item)))
            else done[key_of(item)]
            for item in ([] if self._runner.planning else items)
        ]

    def _unanswered(self, item: Item, failure: Reading) -> Prediction:
        gold = item.gold(self.task.name)
        return Prediction(item.id, failure.status, None, None, failure.raw, gold, item.lang, failure.details)

    def transcript(self, item: Item) -> Mapping[str, Any]:
        return {"requests": [[{"role": "input", "content": [self._texts.get(key_of(item), item.text)]}]]}


def _sorted_by_class(items: Sequence[Item]) -> bool:
    """Whether the label changes from row to row less than half as often as it would by chance."""
    labels = [gold.label == YES for item in items if (gold := item.gold("identification")).label]
    share = fmean(labels or [0])
    expected = 2 * share * (1 - share) * len(labels)
    return expected >= 8 and sum(a != b for a, b in pairwise(labels)) < expected / 2
