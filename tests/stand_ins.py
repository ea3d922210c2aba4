"""The benchmarks' layouts filled with the demo, and a server that answers any built-in prompt."""

import json
import re
import shutil
import zlib
from pathlib import Path

from helpers import CASES, DEMO, write_table
from loopback import asked, completion

from harness.support.files import derived_seed


def answer(body):
    question, coin = asked(body), zlib.crc32(json.dumps(body["messages"]).encode()) % 2
    offered = re.search(
        r"(?:only:|from|more of) (\S+?)(?:,| or) ([\w-]+)|(?:Reply|Answer) (YES|Yes|A|REMOVE)(?:, B)? or (\w+)",
        question,
    )
    if not offered:
        return "A drawing of a face."
    words = [word for word in offered.groups() if word]
    if "six annotators" in question:
        return f"[{words[coin]}] " * 6
    return completion(words[coin], {words[coin]: 0.7, words[1 - coin]: 0.3})


def stand_in_data():
    memes = json.loads((DEMO / "demo.json").read_text())
    for name in ("exist", "mami"):
        shutil.copytree(DEMO / "memes", f"data/{name}/memes")
    unlabelled = {f"3{i}": {k: v for k, v in meme.items() if "labels" not in k} for i, meme in memes.items()}
    tweets = {
        i: {k.replace("task2", "task1"): v for k, v in meme.items() if "meme" not in k}
        | {"tweet": meme["text"], "split": "TRAIN" if int(i) % 3 else "DEV"}
        | {"labels_task1_2": ["REPORTED" if int(i) % 2 else "-", *meme["labels_task2_2"][1:]]}
        for i, meme in memes.items()
    }
    for name, records in (("training", memes), ("test", unlabelled), ("tweets", tweets)):
        Path(f"data/exist/EXIST2025_{name}.json").write_text(json.dumps(records))
    for offset, split in enumerate(("train", "validation", "test")):
        rows = [
            f"{m['meme']}\t{m['text']}" + f"\t{int(m['labels_task2_1'].count('YES') > 2)}" * 5
            for m in list(memes.values())[offset::3]
        ]
        header = "file_name\ttext\tlabel\tshaming\tstereotype\tobjectification\tviolence"
        Path(f"data/mami/{split}.tsv").write_text("\n".join([header, *rows]))
    shutil.copy(CASES / "exist" / "golds" / "EXIST2025_training_task2_1_gold_hard.json", "gold.json")
    shutil.copy(CASES / "exist" / "runs" / "task2_1_hard_example_1", "run.json")


def hashed_answer(body):
    """Arbitrary, but fixed by the whole request."""
    chance = 0.05 + derived_seed(body["messages"]) % 900 / 1000
    words = ("A", "B") if "\nB. " in asked(body) else ("Yes", "No")
    top = dict(sorted(zip(words, (chance, 1 - chance), strict=True), key=lambda pair: -pair[1]))
    return completion(next(iter(top)), top)


def open_benchmarks():
    """Made-up rows under the columns of EDOS and HateCheck."""
    Path("data").mkdir(exist_ok=True)
    kinds = [("2. derogation", "2.1 descriptive attacks"), ("none", "none")]
    kinds += [("3. animosity", "3.3 backhanded gendered compliments"), ("none", "none")]
    edos = [
        {"rewire_id": f"e{i}", "text": f"post number {i}", "label_sexist": ("sexist", "not sexist")[i % 2]}
        | dict(zip(("label_category", "label_vector"), kinds[i % 4], strict=True))
        | {"split": ("train", "dev", "test")[i % 3]}
        for i in range(60)
    ]
    cases = [
        {"case_id": i, "test_case": f"case number {i}", "label_gold": ("hateful", "non-hateful")[i % 2]}
        | {"functionality": f"kind_{i % 4}", "target_ident": ("women", "men", "")[i % 3], "templ_id": i // 2}
        for i in range(60)
    ]
    return {"edos": write_table(edos, "data/edos.csv"), "hatecheck": write_table(cases, "data/hatecheck.csv")}
