"""What one writes without a harness: batches of eight through `generate`, with 16 new tokens."""

import base64
import io
import json
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from harness.engines.local.weights import resolve_device, resolve_dtype

NAME, BATCH = "HuggingFaceTB/SmolVLM-256M-Instruct", 8
processor = AutoProcessor.from_pretrained(NAME, size={"longest_edge": 512}, do_image_splitting=False)
processor.tokenizer.padding_side = "left"
dtype = getattr(torch, resolve_dtype("auto", "auto"))
model = AutoModelForImageTextToText.from_pretrained(NAME, dtype=dtype, device_map=resolve_device("auto"))
conversations = json.loads(Path("requests.json").read_text())
for start in range(0, len(conversations), BATCH):
    texts, images = [], []
    for conversation in conversations[start : start + BATCH]:
        images.append([])
        for message in conversation:
            if isinstance(message["content"], str):
                message["content"] = [{"type": "text", "text": message["content"]}]
            for part in (part for part in message["content"] if part["type"] == "image_url"):
                part["type"], data = "image", base64.b64decode(part["image_url"]["url"].partition(",")[2])
                images[-1].append(Image.open(io.BytesIO(data)).convert("RGB"))
        texts.append(processor.apply_chat_template(conversation, add_generation_prompt=True))
    inputs = processor(text=texts, images=images, padding=True, return_tensors="pt").to(model.device, dtype)
    output = model.generate(**inputs, max_new_tokens=16, do_sample=False)
    print(processor.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
