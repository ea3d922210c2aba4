"""Seeded inputs. Run as a program, so that its libraries stay out of the measuring process."""

import gzip
import io
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from harness.config.entries import builtin_tasks
from harness.core.decisions import decide
from harness.core.items import Gold
from harness.core.predictions import Prediction
from harness.runs.saving import Outcome, save_run
from harness.suites.exist.tasks import exist_tasks
from harness.support.destinations import Destination

_TASKS = exist_tasks(builtin_tasks(), "meme")
_chance = np.random.default_rng(0)


def memes(count: int) -> None:
    """memes.csv, with JPEGs of 80 KB that all differ: each of 100 pictures gets a comment of its own."""
    Path("images").mkdir(exist_ok=True)
    pictures = []
    for _ in range(100):
        noise = Image.fromarray(_chance.integers(0, 256, (128, 128, 3), dtype=np.uint8))
        noise.resize((512, 512), Image.Resampling.BICUBIC).save(buffer := io.BytesIO(), "JPEG", quality=68)
        pictures.append(buffer.getvalue())
    rows = ["id,text,label,image"]
    for number in range(count):
        picture = pictures[number % len(pictures)]
        Path(f"images/{number}.jpg").write_bytes(picture[:2] + b"\xff\xfe\x00\x0a%08d" % number + picture[2:])
        rows.append(
            f"{number},When meme {number} says what everyone at the office thinks,{number % 2},images/{number}.jpg"
        )
    Path("memes.csv").write_text("\n".join(rows))


def submissions(count: int) -> None:
    """A gold and a run of each of the six kinds, as N_KIND_gold.json and N_KIND_run.json."""
    for number, task in enumerate(_TASKS.values(), 1):
        for role in ("gold", "run"):
            size, even = (count, len(task.labels)), np.full(len(task.labels), 1 / len(task.labels))
            votes = _chance.binomial(6, 0.35, size) if task.multi_label else _chance.multinomial(6, even, count)
            soft = [dict(zip(task.labels, row, strict=True)) for row in (votes / 6).tolist()]
            for kind, values in (("soft", soft), ("hard", [decide(task, shares) for shares in soft])):
                rows = [{"test_case": "EXIST2025", "id": str(110001 + i), "value": v} for i, v in enumerate(values)]
                Path(f"{number}_{kind}_{role}.json").write_text(json.dumps(rows))


def runs(count: int, systems: int) -> None:
    """Runs of different skill, on two languages."""
    task, votes = _TASKS["identification"], _chance.integers(0, 7, count).tolist()
    golds = [
        Gold("YES" if v >= 3 else "NO", None if v == 3 else "YES" if v > 3 else "NO", {"YES": v / 6, "NO": 1 - v / 6})
        for v in votes
    ]
    dataset = {"name": "made-up", "subject": "meme", "split": "test", "notes": []}
    for number in range(systems):
        logits = (np.array(votes) - 2.5) * number / systems + _chance.normal(size=count)
        shares = [{"YES": p, "NO": 1 - p} for p in (1 / (1 + np.exp(-logits))).tolist()]
        predictions = [
            Prediction(str(i), "ok", decide(task, probs), probs, None, gold, ("en", "es")[i % 2], {}, f"{i:024}")
            for i, (probs, gold) in enumerate(zip(shares, golds, strict=True))
        ]
        outcome = Outcome(task, dataset, None, {"usage": {"seconds": number + 1}}, predictions)
        save_run(Destination(Path("results"), f"run{number}", True, ""), outcome)


def oversized() -> None:
    """Small files that stand for far more than the limits allow."""
    import pyarrow
    import pyarrow.parquet

    texts = pyarrow.DictionaryArray.from_arrays(np.zeros(200_000, np.int32), ["a" * 90_000])
    pyarrow.parquet.write_table(
        pyarrow.table({"id": np.arange(200_000), "text": texts}), "t.parquet", store_schema=False
    )
    Path("t.csv.gz").write_bytes(gzip.compress(b"id,text\n") + gzip.compress(b"1," + b"a" * 10**7 + b"\n") * 2000)
    with (
        zipfile.ZipFile("t.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("xl/a.xml", "w") as part,
    ):
        for _ in range(110):
            part.write(b" " * 10**7)
    Path("endless.j2").write_text("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}")


def checkpoint() -> None:
    """MemeWeaver at its real size, CLIP ViT-L/14, with random weights in the authors' layout."""
    import torch
    import transformers
    from safetensors.torch import save_file

    tiny = Path(__file__).parents[1] / "tests" / "cases" / "memeweaver" / "backbone"
    # CLIP's own tokenizer cannot be assumed at hand; any that splits text into words and pieces gives like lengths.
    tokenizer = transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    text = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12, "vocab_size": len(tokenizer)}
    vision = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16, "num_hidden_layers": 24}
    config = transformers.CLIPConfig(
        text_config=text | {"eos_token_id": 2}, vision_config=vision | {"patch_size": 14}, projection_dim=768
    )
    config.update({"modality_fuser": "concat", "num_gcn_layers": 1, "custom_gcn": "learn", "batch_size": 27})
    torch.manual_seed(0)
    names = [f"rs_gcn_layers.0.{name}" for name in ("phi", "psi_param", "W_g", "W_r")]
    layers = {name: torch.nn.Linear(1536, 1536) for name in names} | {"classifier": torch.nn.Linear(1536, 2)}
    head = {f"{name}.{key}": tensor for name, layer in layers.items() for key, tensor in layer.state_dict().items()}
    config.save_pretrained("checkpoint")
    save_file(transformers.CLIPModel(config).state_dict() | head, "checkpoint/model.safetensors")
    for part in (config, tokenizer, transformers.AutoImageProcessor.from_pretrained(tiny)):
        part.save_pretrained("backbone")


def qwen() -> None:
    """Qwen2.5-VL-7B's shape with random weights and SmolLM2's tokenizer, made on the GPU."""
    import torch

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import tiny

    text = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28, "vocab_size": 152064}
    text |= {"num_attention_heads": 28, "num_key_value_heads": 4, "initializer_range": 0.02}
    vision = {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16, "out_hidden_size": 3584}
    vision |= {"fullatt_block_indexes": [7, 15, 23, 31], "initializer_range": 0.02}
    torch.set_default_dtype(torch.bfloat16)
    with torch.device("cuda"):
        tiny.qwen_vl("qwen", text, vision)


if __name__ == "__main__":
    makers = {maker.__name__: maker for maker in (memes, submissions, runs, oversized, checkpoint, qwen)}
    makers[sys.argv[1]](*map(int, sys.argv[2:]))
