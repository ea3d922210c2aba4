"""The floor: the shared start of prompts.jsonl is computed once, and the rest in batches of like length."""

import copy
import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

BATCH = 8
setup = json.loads(Path("setup.json").read_text())
tokenizer = AutoTokenizer.from_pretrained(setup["model"])
model = AutoModelForCausalLM.from_pretrained(setup["model"], dtype=getattr(torch, setup["dtype"]))
torch.set_default_device(setup["device"])
model.to(setup["device"])
texts = [json.loads(line)["prompt"] for line in Path("prompts.jsonl").read_text().splitlines()]
prompts = sorted(tokenizer(texts, add_special_tokens=False).input_ids, key=len)
shared = next(place for place, tokens in enumerate(zip(*prompts, strict=False)) if len(set(tokens)) > 1)
labels = tokenizer.convert_tokens_to_ids(["Yes", "No"])
with torch.inference_mode():
    start = model.model(torch.tensor([prompts[0][:shared]]), use_cache=True).cache
    for first in range(0, len(prompts), BATCH):
        rests = [torch.tensor(prompt[shared:]) for prompt in prompts[first : first + BATCH]]
        (cache := copy.deepcopy(start)).batch_repeat_interleave(len(rests))
        states = model.model(torch.nn.utils.rnn.pad_sequence(rests, batch_first=True), cache=cache).last_hidden_state
        last = states[range(len(rests)), [len(rest) - 1 for rest in rests]]
        print(model.lm_head(last).float().softmax(-1)[:, labels])
