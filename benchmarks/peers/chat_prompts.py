"""RUN: writes its prompts in the model's chat format to prompts.jsonl, and how the model ran to setup.json."""

import json
import sys
from pathlib import Path

from transformers import AutoTokenizer

from harness.engines.local.weights import resolve_device

run = Path(sys.argv[1])
setup = json.loads((run / "manifest.json").read_text())["model"]
Path("setup.json").write_text(json.dumps(setup | {"device": resolve_device("auto")}))
tokenizer = AutoTokenizer.from_pretrained(setup["model"])
with (run / "requests.jsonl").open() as lines, open("prompts.jsonl", "w") as prompts:
    for row in map(json.loads, lines):
        turns = [{"role": turn["role"], "content": "".join(turn["content"])} for turn in row["requests"][0]]
        text = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        print(json.dumps({"prompt": text}), file=prompts)
