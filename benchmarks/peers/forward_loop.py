"""RUN: scores its prompts as one would without a harness, in batches whose images are prepared on other threads."""

import json
import sys
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

BATCH, WORKERS = 8, 4
processor = AutoProcessor.from_pretrained("qwen", padding_side="left")
model = AutoModelForImageTextToText.from_pretrained("qwen", dtype=torch.bfloat16, device_map="cuda")
labels = processor.tokenizer.convert_tokens_to_ids(["Yes", "No"])


def prepared(conversations: list[list[dict]]) -> dict[str, torch.Tensor]:
    images = []
    for turn in (turn for conversation in conversations for turn in conversation):
        parts = turn["content"]
        images += [Image.open(part["image"]).convert("RGB") for part in parts if isinstance(part, dict)]
        turn["content"] = [{"type": "image"} if isinstance(p, dict) else {"type": "text", "text": p} for p in parts]
    texts = processor.apply_chat_template(conversations, add_generation_prompt=True)
    return dict(processor(text=texts, images=images, padding=True, add_special_tokens=False, return_tensors="pt"))


with Path(sys.argv[1], "requests.jsonl").open() as lines:
    prompts = [json.loads(line)["requests"][0] for line in lines]
with torch.inference_mode():
    for inputs in torch.utils.data.DataLoader(prompts, BATCH, num_workers=WORKERS, collate_fn=prepared):
        output = model(**{name: value.cuda() for name, value in inputs.items()}, logits_to_keep=1, use_cache=False)
        print(output.logits[:, -1].float().softmax(-1)[:, labels])
