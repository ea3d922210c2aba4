"""MemeWeaver's inference as a plain float32 loop, with every text padded to 77 tokens."""

import json
import sys
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn.functional import linear
from transformers import AutoImageProcessor, AutoTokenizer, CLIPModel

BATCH = 27
device = "cuda" if torch.cuda.is_available() else "cpu"
clip, weights = CLIPModel.from_pretrained("checkpoint").to(device), load_file("checkpoint/model.safetensors", device)
tokenizer = AutoTokenizer.from_pretrained("backbone")
processor = AutoImageProcessor.from_pretrained("backbone", size={"shortest_edge": 224}, crop_size=224)
memes = [json.loads(line) for line in Path(sys.argv[1]).read_text().split("\n") if line]


def layer(name: str, values: torch.Tensor) -> torch.Tensor:
    return linear(values, weights[f"{name}.weight"], weights[f"{name}.bias"])


with torch.no_grad():
    for start in range(0, len(memes), BATCH):
        batch = memes[start : start + BATCH]
        texts = [meme["text"] for meme in batch]
        inputs = tokenizer(texts, padding="max_length", max_length=77, truncation=True, return_tensors="pt")
        pixels = processor([Image.open(meme["image"]["image"]).convert("RGB") for meme in batch], return_tensors="pt")
        output = clip(**inputs.to(device), **pixels.to(device))
        fused = torch.cat([output.text_embeds, output.image_embeds], 1)
        phi, psi, values = (layer(f"rs_gcn_layers.0.{name}", fused) for name in ("phi", "psi_param", "W_g"))
        print(layer("classifier", layer("rs_gcn_layers.0.W_r", phi @ psi.T / len(batch) @ values) + fused).softmax(1))
