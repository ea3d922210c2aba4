"""A request as a local model's own chat text, tokens and images."""

import copy
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from jinja2 import TemplateError
from PIL import Image, ImageOps

from harness.config.models import ModelConfig
from harness.core.items import Picture
from harness.core.requests import Message, Reply, Request, without_system_role
from harness.engines.local.features import Span
from harness.engines.local.spellings import Edges, SpellingTree
from harness.engines.local.weights import model_file, source
from harness.support import images
from harness.support.errors import InputError
from harness.support.files import well_formed

_PROMPT_END_CHARACTERS = 12
_THINKING = "enable_thinking"
_QWEN_LONGEST_RATIO = 100


@dataclass(frozen=True)
class Chat:
    text: str
    tokens: list[int]  # with each image still as its placeholder
    escaped: int
    spellings: SpellingTree | None

    def scored(self, edges: Edges, input_tokens: int, cached_tokens: int = 0) -> Reply:
        assert self.spellings
        scores = self.spellings.scores(edges)
        return Reply("", "scored", scores, None, input_tokens, cached_tokens, escaped=self.escaped)


class ChatFormat:
    def __init__(self, model: ModelConfig) -> None:
        from transformers import AutoProcessor, AutoTokenizer, TokenizersBackend

        self.model = model
        self.source = source(model.model, model.revision or "main") | {"trust_remote_code": model.trust_remote_code}
        self._structured = model.vision and model.image_placeholder is None
        loader = AutoProcessor if self._structured else AutoTokenizer
        if model.image_placeholder and model_file(model.model, model.revision, "tokenizer.json"):
            loader = TokenizersBackend  # the file as it is: the class that Phi-4 names would split text as GPT-2 does
        self.processor = loader.from_pretrained(**self.source)
        if self._structured and not hasattr(self.processor, "image_processor"):
            raise InputError(f"{model.model} takes no images. Set vision = false in its harness.toml entry.")
        if not self.processor.chat_template:
            raise InputError(f"{model.model} has no chat template. Use an instruction-tuned model.")
        # A processor warns of any option that its template does not read.
        self._switch = {_THINKING: bool(model.thinking)} if _THINKING in str(self.processor.chat_template) else {}
        self._takes_a_policy = bool(re.search(r"{{[^}'\"]*\bguideline\b", str(self.processor.chat_template)))
        # A copy, because the processor's own is used on another thread while images are prepared.
        self.tokenizer = copy.deepcopy(self.processor.tokenizer) if self._structured else self.processor
        control = {*self.tokenizer.all_special_tokens, *self.tokenizer.get_added_vocab()}
        patterns = [re.escape(t) for t in control if len(t) > 1 and not t[0].isalnum() and not t.isspace()]
        placeholder = re.escape(model.image_placeholder or "").replace(r"\{n\}", r"\d+") or "(?!)"
        self._placeholder = re.compile(f"({placeholder})")
        self._control = re.compile(f"(?=(?:{'|'.join([*patterns, placeholder])})).", re.DOTALL)
        self._blank_tokens = lru_cache(16)(lambda messages: self.render(Request(messages, 0)).tokens)
        self._tree = lru_cache(maxsize=256)(lambda end, words: SpellingTree(self.encode, end, words))

    def encode(self, text: str) -> list[int]:
        """Adds no special token: the chat template has already written any BOS."""
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    @cached_property
    def _has_system_role(self) -> bool:
        """Some chat templates reject a system message, and some leave it out in silence."""
        try:
            return "Be brief" in self._text([Message("system", ("Be brief",)), Message("user", ("Hello",))])[0]
        except TemplateError:
            return False

    def _text(self, messages: Sequence[Message]) -> tuple[str, int]:
        conversation, escaped, shown = [], 0, 0
        for message in messages:
            content: list[dict[str, str]] = []
            for part in message.parts:
                if isinstance(part, str):
                    # A space after its first character turns a control token back into text.
                    text, count = self._control.subn(r"\g<0> ", well_formed(part))
                    escaped += count
                    content.append({"type": "text", "text": text})
                else:
                    shown += 1
                    placeholder = (self.model.image_placeholder or "").replace("{n}", str(shown))
                    content.append({"type": "text", "text": placeholder} if placeholder else {"type": "image"})
            flat: Any = content if self._structured else "".join(part["text"] for part in content)
            conversation.append({"role": message.role, "content": flat})
        options: dict[str, object] = dict(self._switch)
        if self._takes_a_policy and conversation[0]["role"] == "system":
            options["guideline"] = conversation.pop(0)["content"]
        text = self.processor.apply_chat_template(conversation, tokenize=False, add_generation_prompt=True, **options)
        return text, escaped

    def render(self, request: Request) -> Chat:
        text, escaped = self._text(request.messages if self._has_system_role else without_system_role(request.messages))
        tree = self._tree(text[-_PROMPT_END_CHARACTERS:], request.choices) if request.choices else None
        # A placeholder is plain text to the tokenizer, and must not merge with what is around it.
        tokens = [token for piece in self._placeholder.split(text) for token in self.encode(piece)]
        return Chat(text, tokens, escaped, tree)

    def span(self, request: Request, chat: Chat) -> Span:
        assert request.blank
        return Span.between(chat.tokens, self._blank_tokens((*request.messages[:-1], request.blank)))

    def image(self, picture: Picture) -> Image.Image:
        image = images.pixels(picture)
        if not self.model.max_pixels:
            return image
        from qwen_vl_utils import fetch_image

        patch = getattr(getattr(self.processor, "image_processor", None), "patch_size", 14)
        padded = pad_thin(image, self.model.max_pixels // (2 * patch) ** 2)  # a token covers two patches each way
        fitted: Image.Image = fetch_image({"image": padded, "max_pixels": self.model.max_pixels}, patch)
        return fitted


def pad_thin(image: Image.Image, most_tokens: int) -> Image.Image:
    """White margins for an image so thin that Qwen's resize would reject it or round a side to nothing."""
    ratio = min(_QWEN_LONGEST_RATIO, most_tokens - 1)
    side = math.ceil(max(image.size) / ratio)
    if min(image.size) >= side:
        return image
    return ImageOps.pad(image, (max(image.width, side), max(image.height, side)), color="white")
