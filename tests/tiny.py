"""Random-weight models of the real classes. Their answers are noise; shapes, positions and errors are real."""

import json
import shutil

import safetensors.torch
import torch
import transformers as hf
from helpers import TINY_CLIP

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
ONE_TILE = {"size": {"longest_edge": 512}, "do_image_splitting": False}
_QWEN_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
_CHAT = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
_SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}


def _chat_tokenizer(**options):
    tokenizer = hf.AutoTokenizer.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", bos_token="<|endoftext|>", add_bos_token=True, **options
    )
    tokenizer.chat_template = _CHAT
    return tokenizer


THINKING_CHAT = _CHAT + "{{ '<think>\\n\\n</think>\\n\\n' if enable_thinking is false else '<think>\\n' }}"


def _save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def chat_model(kind, folder, **changes):
    """Its template and its tokenizer both add a BOS, and its generation defaults would change any answer."""
    torch.manual_seed(0)
    tokenizer = _chat_tokenizer()
    shape = _SMALL | {"hidden_size": 128, "num_key_value_heads": 2, "head_dim": 64, "initializer_range": 0.1}
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": None}
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 2048}
    config = hf.AutoConfig.for_model(kind, **sizes | shape | ends | changes)
    model = hf.AutoModelForCausalLM.from_config(config)
    model.generation_config.update(do_sample=True, repetition_penalty=1.5, temperature=5.0)
    return _save(folder, model, tokenizer)


def qwen_vl(folder, text_sizes=None, vision_sizes=None):
    torch.manual_seed(0)
    tokenizer = _chat_tokenizer(extra_special_tokens=_QWEN_TOKENS)
    start, end, image, video = tokenizer.convert_tokens_to_ids(_QWEN_TOKENS)
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [16, 24, 24]}
    text = _SMALL | {"hidden_size": 256, "num_key_value_heads": 1, "vocab_size": len(tokenizer)}
    text |= {"rope_parameters": rope, "initializer_range": 0.06, "bos_token_id": 0, "eos_token_id": 2}
    vision = {"depth": 2, "hidden_size": 160, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 256}
    config = hf.Qwen2_5_VLConfig(
        text_config=text | (text_sizes or {}),
        vision_config=vision | {"fullatt_block_indexes": [1], "initializer_range": 0.1} | (vision_sizes or {}),
        vision_start_token_id=start,
        vision_end_token_id=end,
        image_token_id=image,
        video_token_id=video,
    )
    processor = hf.Qwen2_5_VLProcessor(
        hf.Qwen2VLImageProcessor(), tokenizer, hf.Qwen2VLVideoProcessor(), chat_template=_CHAT
    )
    return _save(folder, hf.Qwen2_5_VLForConditionalGeneration(config), processor)


def overflowing(folder):
    """Its values pass the largest float16."""
    model = hf.AutoModelForCausalLM.from_pretrained(chat_model("llama", folder / "sound"))
    for weight in model.model.layers[0].mlp.parameters():
        weight.data *= 300
    return _save(folder, model, _chat_tokenizer())


def long_rope(width):
    return {"type": "longrope", "short_factor": [1.0] * (width // 2), "long_factor": [4.0] * (width // 2)}


def newer_qwen_vl(kind, folder):
    """'qwen3_vl' or 'qwen3_5', whose patches are 16 pixels and whose template opens a reasoning block."""
    torch.manual_seed(0)
    tokenizer = _chat_tokenizer(extra_special_tokens=_QWEN_TOKENS)
    ids = ("vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id")
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [24, 20, 20], "mrope_interleaved": True}
    text = _SMALL | {"hidden_size": 256, "head_dim": 128, "num_key_value_heads": 1, "vocab_size": len(tokenizer)}
    text |= {"rope_parameters": rope, "initializer_range": 0.06, "bos_token_id": 0, "eos_token_id": 2}
    vision = {"depth": 2, "hidden_size": 128, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 256}
    if kind == "qwen3_5":
        text |= {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 1}
        text |= {"linear_num_value_heads": 2, "rope_parameters": rope | {"partial_rotary_factor": 1.0}}
    else:
        vision["deepstack_visual_indexes"] = [0]
    tokens = dict(zip(ids, tokenizer.convert_tokens_to_ids(_QWEN_TOKENS), strict=True))
    config = hf.AutoConfig.for_model(kind, text_config=text, vision_config=vision, **tokens)
    processor = hf.Qwen3VLProcessor(
        hf.Qwen2VLImageProcessor(patch_size=16), tokenizer, hf.Qwen3VLVideoProcessor(), chat_template=THINKING_CHAT
    )
    return _save(folder, hf.AutoModelForImageTextToText.from_config(config), processor)


def phi_tokenizer(folder):
    """As Phi-4 has it: a file that splits text in its own way, under the name of GPT-2's class."""
    _chat_tokenizer().save_pretrained(folder)
    content = json.loads((folder / "tokenizer.json").read_text())
    pieces = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s+"
    split = {"type": "Split", "pattern": {"Regex": pieces}, "behavior": "Isolated", "invert": False}
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    content["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [split, as_bytes]}
    vocabulary = content["model"]["vocab"]
    vocabulary |= {f"unused{number}": number for number in range(len(vocabulary), 200_010)}
    for name in ("<|endoftext10|>", "<|endoftext11|>", "<|user|>", "<|assistant|>", "<|end|>"):
        vocabulary[name] = len(vocabulary)
        content["added_tokens"].append(content["added_tokens"][0] | {"id": vocabulary[name], "content": name})
    (folder / "tokenizer.json").write_text(json.dumps(content))
    (folder / "chat_template.jinja").unlink()
    chat = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}<|assistant|>"
    ends = dict.fromkeys(("bos_token", "eos_token", "pad_token", "unk_token"), "<|endoftext|>")
    settings = {"tokenizer_class": "GPT2Tokenizer", "chat_template": chat, **ends}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return str(folder)


def phi_4(folder, code):
    """The publisher's code from the folder `code`, and a vision adapter. vLLM makes up the other weights."""
    phi_tokenizer(folder)
    for name in ("configuration_phi4mm.py", "processing_phi4mm.py"):
        shutil.copy(code / name, folder)
    audio = {"input_size": 80, "attention_dim": 64, "attention_heads": 1, "linear_units": 64, "num_blocks": 1}
    audio |= {"chunk_size": -1, "left_chunk": 18, "nemo_conv_settings": {"conv_channels": 8}, "time_reduction": 8}
    audio |= {"relative_attention_bias_args": {"type": "t5"}, "encoder_embedding_config": {"input_size": 80}}
    audio |= {"ext_pw_out_channel": 64, "depthwise_seperable_out_channel": 64}
    classes = {"AutoProcessor": "Processor", "AutoImageProcessor": "ImageProcessor"}
    classes |= {"AutoFeatureExtractor": "AudioFeatureExtractor"}
    files = {
        "config.json": _SMALL
        | {"model_type": "phi4mm", "architectures": ["Phi4MMForCausalLM"], "hidden_size": 128}
        | {"auto_map": {"AutoConfig": "configuration_phi4mm.Phi4MMConfig"}, "tie_word_embeddings": True}
        | {"max_position_embeddings": 131072, "original_max_position_embeddings": 4096, "rope_theta": 1e4}
        | {"partial_rotary_factor": 0.75, "rope_scaling": long_rope(48), "sliding_window": 262144}
        | {"audio_processor": {"name": "cascades", "config": audio}}
        | {"embd_layer": {"audio_embd_layer": {"embedding_cls": "audio", "projection_cls": "mlp"}}},
        "preprocessor_config.json": {
            "auto_map": {auto: f"processing_phi4mm.Phi4MM{name}" for auto, name in classes.items()},
            "image_processor_type": "Phi4MMImageProcessor",
            "processor_class": "Phi4MMProcessor",
            "feature_extractor_type": "Phi4MMAudioFeatureExtractor",
            "dynamic_hd": 36,
        }
        | {"audio_compression_rate": 8, "audio_downsample_rate": 1, "audio_feat_stride": 1},
        "vision-lora/adapter_config.json": {
            "peft_type": "LORA",
            "r": 8,
            "lora_alpha": 16,
            "target_modules": ["o_proj"],
        },
    }
    (folder / "vision-lora").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    torch.manual_seed(0)
    layer = "base_model.model.model.layers.0.self_attn.o_proj"
    adapter = {f"{layer}.lora_A.weight": 100 * torch.randn(8, 128), f"{layer}.lora_B.weight": 100 * torch.randn(128, 8)}
    safetensors.torch.save_file(adapter, folder / "vision-lora" / "adapter_model.safetensors")
    return str(folder)


def encoder(kind, folder):
    """A text encoder ('bert', 'xlm-roberta'), 'vit' or 'blip-2'."""
    torch.manual_seed(0)
    tokenizer, pictures = hf.AutoTokenizer.from_pretrained(TINY_CLIP), hf.AutoImageProcessor.from_pretrained(TINY_CLIP)
    text, vision = _SMALL | {"vocab_size": len(tokenizer)}, _SMALL | {"image_size": 32, "patch_size": 8}
    if kind == "vit":
        return _save(folder, hf.ViTModel(hf.ViTConfig(**vision)), pictures)
    if kind == "blip-2":
        config = hf.Blip2Config(
            vision_config=vision | {"initializer_range": 0.1},
            qformer_config=text | {"use_qformer_text_input": True, "initializer_range": 0.1},
            text_config={"model_type": "opt"},
            num_query_tokens=4,
        )
        return _save(folder, hf.Blip2ForImageTextRetrieval(config), tokenizer, pictures)
    return _save(folder, hf.AutoModel.from_config(hf.AutoConfig.for_model(kind, **text)), tokenizer)


def shieldgemma_2(folder):
    torch.manual_seed(0)
    marks = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    tokenizer = _chat_tokenizer(extra_special_tokens=marks)
    template = "{{ messages[0].content[1].text }}<start_of_image>Is it a violation?"
    reader = hf.Gemma3ImageProcessor(size={"height": 32, "width": 32})
    processor = hf.ShieldGemma2Processor(reader, tokenizer, chat_template=template, image_seq_length=4)
    text = _SMALL | {"vocab_size": len(tokenizer), "head_dim": 16, "num_key_value_heads": 1, "initializer_range": 0.3}
    ids = {f"{name}_index": tokenizer.convert_tokens_to_ids(mark) for name, mark in marks.items()}
    vision = _SMALL | {"image_size": 32, "patch_size": 8}
    config = hf.ShieldGemma2Config(text_config=text, vision_config=vision, mm_tokens_per_image=4, **ids)
    _save(folder, model := hf.ShieldGemma2ForImageClassification(config).eval(), processor)
    return model, processor
