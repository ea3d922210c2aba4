"""RUN: writes its prompts in the model's chat format to prompts.jsonl, and its model and dtype to setup.json."""

import json
import sys
from pathlib import Path

from transformers import AutoTokenizer

run = Path(sys.argv[1])
setup = json.loads((run / "manifest.json").read_text())["model"]
Path("setup.json").write_text(json.dumps(setup))
tokenizer = AutoTokenizer.from_pretrained(setup["model"])
with (run / "requests.jsonl").open() as lines, open("prompts.jsonl", "w") as prompts:
    for row in map(json.loads, lines):
        turns = [{"role": turn["role"], "content": "".join(turn["content"])} for turn in row["requests"][0]]
        text = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        print(json.dumps({"prompt": text}), file=prompts)
