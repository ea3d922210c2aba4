"""Random-weight models of the real classes. Their answers are noise; shapes, positions and errors are real."""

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
    config = hf.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), max_position_embeddings=2048, **shape | ends | changes
    )
    model = hf.AutoModelForCausalLM.from_config(config)
    model.generation_config.update(do_sample=True, repetition_penalty=1.5, temperature=5.0)
    return _save(folder, model, tokenizer)


def qwen_vl(folder):
    torch.manual_seed(0)
    tokenizer = _chat_tokenizer(extra_special_tokens=_QWEN_TOKENS)
    start, end, image, video = tokenizer.convert_tokens_to_ids(_QWEN_TOKENS)
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [16, 24, 24]}
    text = _SMALL | {"hidden_size": 256, "num_key_value_heads": 1, "vocab_size": len(tokenizer)}
    text |= {"rope_parameters": rope, "initializer_range": 0.06, "bos_token_id": 0, "eos_token_id": 2}
    vision = {"depth": 2, "hidden_size": 160, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 256}
    config = hf.Qwen2_5_VLConfig(
        text_config=text,
        vision_config=vision | {"fullatt_block_indexes": [1], "initializer_range": 0.1},
        vision_start_token_id=start,
        vision_end_token_id=end,
        image_token_id=image,
        video_token_id=video,
    )
    processor = hf.Qwen2_5_VLProcessor(
        hf.Qwen2VLImageProcessor(), tokenizer, hf.Qwen2VLVideoProcessor(), chat_template=_CHAT
    )
    return _save(folder, hf.Qwen2_5_VLForConditionalGeneration(config), processor)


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
