"""One training job, from its recipe to its checkpoint."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from harness.config.recipe import NOT_FOR_TRAINING, UNUSUAL, Recipe
from harness.core.items import Item
from harness.data.annotators import by_the_best
from harness.data.dataset import Dataset, content_hash
from harness.data.splits import marks_of_cut
from harness.engines.local.weights import resolve_device, resolve_dtype
from harness.engines.session import Session
from harness.scoring.sheet import Array, label_matrix, value_matrix
from harness.support.destinations import Destination, read_manifest
from harness.support.errors import InputError, Stopped, require
from harness.support.files import digest
from harness.support.progress import say
from harness.support.versions import library_versions
from harness.systems.prompted.reading.replies import Reading
from harness.systems.prompted.rewriting import plan_rewriting
from harness.systems.trained.backbones import Encoder
from harness.systems.trained.checkpoints import (
    Checkpoint,
    backbone_of,
    open_checkpoint,
    parts_of,
    save_encoders,
    save_head,
)
from harness.systems.trained.classifiers import BATCH_SIZES, Embedded, NeuralScorer, Scorer, best_decision
from harness.systems.trained.description import Description
from harness.systems.trained.embeddings import Embedder, collate
from harness.systems.trained.heads import make_head
from harness.systems.trained.loop import Loop, Network
from harness.systems.trained.memes import Meme, MemeSource

_PAIR_PROJECTION = 768
_ORDER_SEED = 0  # files are often sorted by class or language, which batch mates would give away


class Training:
    """Making one raises for any bad input, and spends nothing. It never reads the test split."""

    def __init__(self, session: Session, recipe: Recipe, dataset: Dataset) -> None:
        self._entry, self._task = session.config.model(recipe.model), dataset.task()
        self._session, self._recipe = session, recipe.model_copy(update={"task": self._task.name})
        recipe, self._cut = self._recipe, marks_of_cut(dataset)
        train = dataset.select("train", recipe.limit)
        train = by_the_best(train, self._task, recipe.best_annotators) if recipe.best_annotators else train
        self._train = [item for item in train if self._target(item) is not None]
        self._validation = dataset.select("validation", recipe.limit)
        for split, items in (("training", self._train), ("validation", self._validation)):
            if len({item.gold(self._task.name).label for item in items} - {None}) < 2:
                raise InputError(f"The {split} split of '{dataset.name}' has under two classes of {recipe.task}.")
        self._start = self._starting_point()
        parts = self._start.backbone.parts if self._start else parts_of(recipe.backbone, session.cache)
        architecture = self._entry.architecture
        self._spec = Description.checked(
            recipe.model_dump(
                include={"task", "text_tokens", "fusion", "dropout", "caption", "batch_size", "clean_text"}
            )
            | {
                "architecture": architecture,
                "labels": self._task.labels,
                "multi_label": self._task.multi_label,
                "backbone": "+".join(part.name for part in parts),
                "revisions": [part.revision for part in parts],
                "own_encoders": not recipe.frozen or bool(self._start and self._start.spec.own_encoders),
                "dtype": resolve_dtype(self._entry.dtype, self._entry.device),
                "projection": _PAIR_PROJECTION if len(parts) == 2 and architecture == "memeweaver" else None,
                "graph_layers": int(bool(recipe.graph)),
                "captioned": bool(recipe.caption or recipe.captions),
                "translated": bool(recipe.translate_model),
                "order_seed": _ORDER_SEED,
            }
            | (self._start.spec.model_dump(include={"projection", "graph_layers"}) if self._start else {}),
            recipe.model,
        )
        self._backbone = backbone_of(self._spec, parts, self._entry)
        with_images = architecture != "text" and self._backbone.sees_images
        if not with_images and architecture not in ("text", "xgboost"):
            raise InputError(f"'{recipe.model}' needs a backbone for images too: CLIP, SigLIP, or TEXT+VISION.")
        if architecture == "xgboost":
            require("train", "xgboost")
        items = [*self._train, *self._validation]
        plan = plan_rewriting(recipe, dataset, self._spec.captioned, None)
        self._source = MemeSource(session, plan, self._task, dataset.subject, with_images, recipe.clean_text)
        self._source.check(items)
        settings = recipe.model_dump(exclude={*NOT_FOR_TRAINING, "data", "captions", "backbone", "start_from"})
        settings = {k: v for k, v in settings.items() if k not in UNUSUAL or v != Recipe.model_fields[k].default}
        origin = self._start and self._start.fingerprint
        self._data = {"dataset_hash": content_hash(items, self._task.name), **self._source.record(items)}
        self.identity = digest([settings, self._spec.revisions, self._spec.dtype, origin, self._data])

    def _starting_point(self) -> Checkpoint | None:
        recipe, session = self._recipe, self._session
        if recipe.start_from is None:
            return None
        backbone = None if recipe.backbone == self._entry.model else recipe.backbone
        start = open_checkpoint(recipe.start_from, backbone, self._entry, session, self._task)
        spec = start.spec
        for name, theirs, ours in (
            ("architecture", spec.architecture, self._entry.architecture),
            ("labels", spec.labels, self._task.labels),
            ("fusion", spec.fusion, recipe.fusion),
            ("graph", spec.graph_layers > 0, recipe.graph),
        ):
            if theirs != ours:
                raise InputError(f"{start.folder} has {name} {theirs}, but this training has {ours}.")
        return start

    def _target(self, item: Item) -> Array | None:
        gold = item.gold(self._task.name)
        if self._recipe.soft_labels and gold.soft:
            return value_matrix(self._task, [gold.soft])[0]
        return None if gold.label is None else label_matrix(self._task, [gold.label])[0].astype(float)

    def rehearse(self) -> None:
        """Asks for its captions and translations."""
        self._source.read([*self._train, *self._validation])

    def _memes(self, items: Sequence[Item]) -> list[Meme]:
        outcomes = self._source.read(items)
        failures = [outcome for outcome in outcomes if isinstance(outcome, Reading)]
        if errors := [failure for failure in failures if failure.status == "error"]:
            raise Stopped(f"{len(errors)} captions or translations failed: {errors[0].details.get('error')}")
        if len(failures) == len(items):
            raise InputError(f"Every caption or translation of the {items[0].split} split was refused or empty.")
        if failures:
            say(f"{len(failures)} {items[0].split} items are left out: their caption or translation was refused.")
        return [outcome for outcome in outcomes if isinstance(outcome, Meme)]

    def run(self, destination: Destination) -> Path:
        folder = destination.folder()
        if (folder / "manifest.json").exists() and read_manifest(folder, "checkpoint")["identity"] == self.identity:
            return folder
        accelerator = Accelerator(
            cpu=resolve_device(self._entry.device) == "cpu",  # or, without a GPU, each process would train alone
            # Only for its loss scaling; the network itself says which layers run in low precision.
            mixed_precision="fp16" if self._spec.dtype == "float16" and not self._recipe.frozen else "no",
            kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
        )
        progress_file = destination.results / f".{self.identity[:16]}-{accelerator.num_processes}.progress"
        embedder = Embedder(self._backbone, self._spec.with_tokens, str(accelerator.device), self._session.cache)
        with accelerator.main_process_first():  # the other processes then find captions and embeddings stored
            train, validation = self._memes(self._train), self._memes(self._validation)
            self._session.unload()
            rows = embedder([*train, *validation]) if self._recipe.frozen else []
        targets = np.array([self._target(meme.item) for meme in train])
        scorer: Scorer
        history: dict[str, object]
        if self._spec.architecture == "xgboost":
            from harness.systems.trained.boosted import Trees

            scorer, encoder, history = Trees.fit(rows[: len(train)], targets, self._spec, self._recipe), None, {}
        else:
            scorer, encoder, history = self._fit(accelerator, progress_file, train, validation, rows, targets)
        if accelerator.is_main_process:
            encoder = encoder or (Encoder(self._backbone, "float32") if self._spec.own_encoders else None)
            record = {"items": len(train), "processes": accelerator.num_processes, "encoded": embedder.encoded}
            folder = self._save(destination, scorer, encoder, validation, history | record)
            progress_file.unlink(missing_ok=True)
        accelerator.wait_for_everyone()
        accelerator.end_training()
        return folder

    def _fit(
        self,
        accelerator: Accelerator,
        progress_file: Path,
        train: list[Meme],
        validation: list[Meme],
        rows: list[Any],
        targets: Array,
    ) -> tuple[NeuralScorer, Encoder | None, dict[str, object]]:
        recipe, backbone = self._recipe, self._backbone
        encoder = None
        if not recipe.frozen:
            backbone.check()
            encoder = Encoder(backbone, "float32").to(accelerator.device).eval()
        live = Embedder(backbone, self._spec.with_tokens, str(accelerator.device), None, encoder)
        sample = (rows or live(train[:1]))[0]
        widths = {name: tensor.shape[-1] for name, tensor in sample.items() if name != "text_mask"}
        self._spec = spec = self._spec.model_copy(update={"widths": widths})
        torch.manual_seed(recipe.seed)
        head = cast(NeuralScorer, self._start.scorer).head if self._start else make_head(spec)
        network, scorer = Network(head, encoder, spec.dtype), NeuralScorer(head, spec)

        def inputs_of(batch: Sequence[int]) -> Mapping[str, object]:
            if rows:
                return collate([rows[index] for index in batch])
            pictures = [picture for index in batch if (picture := train[index].picture)]
            text = backbone.text_inputs([train[index].text for index in batch])
            return {"text": text} | ({"image": backbone.image_inputs(pictures)} if pictures else {})

        def validate() -> float:
            with network.autocast():
                held = Embedded(self._task, [meme.item for meme in validation], rows[len(train) :] or live(validation))
            return best_decision(self._task, held.predict(scorer, recipe.batch_size, _ORDER_SEED))[0]

        history = Loop(network, recipe, accelerator, progress_file).fit(inputs_of, targets, spec.multi_label, validate)
        return scorer, encoder, asdict(history) | {"best_epoch": history.best_epoch}

    def _save(
        self,
        destination: Destination,
        scorer: Scorer,
        encoder: Encoder | None,
        held: list[Meme],
        record: dict[str, object],
    ) -> Path:
        """Written aside and then moved, so that a checkpoint being replaced stays whole until the new one is."""
        spec, cache = self._spec, self._session.cache
        draft = destination.results / f".{self.identity[:16]}.draft"
        shutil.rmtree(draft, ignore_errors=True)
        parts = save_encoders(draft, encoder, self._backbone, cache) if encoder else self._backbone.parts
        # Through the saved encoders, so that what is chosen here holds for `harness run`.
        embedder = Embedder(backbone_of(spec, parts, self._entry), spec.with_tokens, self._entry.device, cache)
        validation = Embedded(self._task, [meme.item for meme in held], embedder(held))
        sizes = [size for size in BATCH_SIZES if spec.graph_layers and size <= len(held)] or [spec.batch_size]
        decisions = {size: best_decision(self._task, validation.predict(scorer, size, _ORDER_SEED)) for size in sizes}
        size = max(sizes, key=lambda size: (decisions[size][0], -abs(size - spec.batch_size)))
        quality, decision = decisions[size]
        record |= self._data | {
            "recipe": self._recipe.model_dump(exclude=set(NOT_FOR_TRAINING)),
            "versions": library_versions(),
        }
        record |= {"cut": self._cut} if self._cut else {}
        chosen = {
            "identity": self.identity,
            "revisions": tuple(part.revision for part in parts),
            "batch_size": size,
            **asdict(decision),
            "training": record | {"macro_f1": quality},
        }
        save_head(draft, scorer, spec.model_copy(update=chosen))
        folder = destination.folder()
        destination.claim(folder)
        (folder / "manifest.json").unlink(missing_ok=True)
        for path in sorted(draft.iterdir(), key=lambda path: path.name == "manifest.json"):
            shutil.rmtree(folder / path.name, ignore_errors=True)
            shutil.move(path, folder / path.name)
        draft.rmdir()
        return folder
