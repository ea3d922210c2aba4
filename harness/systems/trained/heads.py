"""What is trained on top of the encoders. A head gives logits of shape views x items x classes."""

import torch
from torch import nn
from torch.nn.functional import normalize

from harness.systems.trained.backbones import Tensors
from harness.systems.trained.description import Description

_HIDDEN = 512


class Concat(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()

    def forward(self, text: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
        return torch.cat([text, image], -1)


class FactorisedBilinear(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lin_text, self.lin_image = nn.Linear(width, 2 * width), nn.Linear(width, 2 * width)

    def forward(self, text: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
        product = self.lin_text(text) * self.lin_image(image)
        return normalize(product.sign() * (product.abs() + 1e-10).sqrt(), dim=-1)


class GatedUnit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lin_t, self.lin_v = nn.Linear(width, 2 * width), nn.Linear(width, 2 * width)
        self.lin_gate = nn.Linear(2 * width, 2 * width)

    def forward(self, text: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
        gate = self.lin_gate(torch.cat([text, image], -1)).sigmoid()
        return gate * self.lin_t(text).tanh() + (1 - gate) * self.lin_v(image).tanh()


class GraphLayer(nn.Module):
    """Inter-meme graph reasoning: each meme takes in the others of its batch."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.phi, self.psi_param, self.W_g, self.W_r = (nn.Linear(width, width) for _ in range(4))

    @staticmethod
    def affinity(sources: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return sources @ targets.T / len(targets)

    def forward(self, fused: torch.Tensor, batch_size: int) -> torch.Tensor:
        batches = zip(*(layer(fused).split(batch_size) for layer in (self.phi, self.psi_param, self.W_g)), strict=True)
        return self.W_r(torch.cat([self.affinity(phi, psi) @ values for phi, psi, values in batches])) + fused


class MemeWeaver(nn.Module):
    """Its layers have the names that they have in the authors' checkpoints."""

    def __init__(self, spec: Description) -> None:
        super().__init__()
        width = spec.projection or spec.widths["text"]
        self.text_proj, self.vision_proj = (
            nn.Linear(spec.widths[name], width, bias=False) if spec.projection else nn.Identity()
            for name in ("text", "image")
        )
        fusers: dict[str, type[nn.Module]] = {"concat": Concat, "mfb": FactorisedBilinear, "gmu": GatedUnit}
        self.modality_fuser = fusers[spec.fusion](width)
        self.rs_gcn_layers = nn.ModuleList(GraphLayer(2 * width) for _ in range(spec.graph_layers))
        self.dropout = nn.Dropout(spec.dropout)
        self.classifier = nn.Linear(2 * width, len(spec.labels))

    def fuse(self, features: Tensors) -> torch.Tensor:
        text, image = self.text_proj(features["text"]), self.vision_proj(features["image"])
        return self.modality_fuser(normalize(text, dim=-1), normalize(image, dim=-1))

    def reason(self, fused: torch.Tensor, batch_size: int) -> torch.Tensor:
        for layer in self.rs_gcn_layers:
            fused = layer(fused, batch_size)
        return fused

    def forward(self, features: Tensors, batch_size: int) -> torch.Tensor:
        return self.classifier(self.reason(self.dropout(self.fuse(features)), batch_size))[None]


def _feed_forward(width: int, spec: Description) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, _HIDDEN), nn.GELU(), nn.Dropout(spec.dropout), nn.Linear(_HIDDEN, len(spec.labels))
    )


def _standardised(vectors: torch.Tensor) -> torch.Tensor:
    """Backbones differ in scale by orders of magnitude; this lets one learning rate serve them all."""
    return nn.functional.layer_norm(vectors, vectors.shape[-1:])


class TextAndImage(nn.Module):
    """TI-CLIP."""

    def __init__(self, spec: Description) -> None:
        super().__init__()
        self.classifier = _feed_forward(spec.widths["text"] + spec.widths["image"], spec)

    def forward(self, features: Tensors, batch_size: int) -> torch.Tensor:
        return self.classifier(torch.cat([_standardised(features[name]) for name in ("text", "image")], -1))[None]


class ThreeViews(nn.Module):
    """TIMV-CLIP: the text, the image, and their interaction."""

    def __init__(self, spec: Description) -> None:
        super().__init__()
        self.text_view, self.image_view = (_feed_forward(spec.widths[name], spec) for name in ("text", "image"))
        self.text_in, self.image_in = (nn.Linear(spec.widths[f"{name}_tokens"], _HIDDEN) for name in ("text", "image"))
        self.text_summary, self.image_summary = (nn.Linear(spec.widths[name], _HIDDEN) for name in ("text", "image"))
        self.interaction = nn.ModuleList(
            nn.TransformerEncoderLayer(_HIDDEN, 8, 4 * _HIDDEN, 0.1, "gelu", batch_first=True, norm_first=True)
            for _ in range(3)
        )
        self.mixer = nn.Linear(_HIDDEN, 1, bias=False)
        self.joint_view = _feed_forward(_HIDDEN, spec)

    def forward(self, features: Tensors, batch_size: int) -> torch.Tensor:
        text, image, words, patches = (
            _standardised(features[name].float()) for name in ("text", "image", "text_tokens", "image_tokens")
        )
        # Backbones keep their summary token in different places, so each pooled vector is put in as one.
        summaries = torch.stack([self.text_summary(text), self.image_summary(image)], 1)
        states = torch.cat([summaries, self.image_in(patches), self.text_in(words)], 1)
        padding = nn.functional.pad(~features["text_mask"], (states.shape[1] - words.shape[1], 0))
        for layer in self.interaction:
            states = layer(states, src_key_padding_mask=padding)
        summaries = _standardised(states[:, :2])
        joint = (self.mixer(summaries).softmax(1) * summaries).sum(1)
        return torch.stack([self.text_view(text), self.image_view(image), self.joint_view(joint)])


class TextOnly(nn.Module):
    def __init__(self, spec: Description) -> None:
        super().__init__()
        self.dropout, self.classifier = nn.Dropout(spec.dropout), nn.Linear(spec.widths["text"], len(spec.labels))

    def forward(self, features: Tensors, batch_size: int) -> torch.Tensor:
        return self.classifier(self.dropout(features["text"]))[None]


def make_head(spec: Description) -> nn.Module:
    kinds = {"memeweaver": MemeWeaver, "ti-clip": TextAndImage, "timv-clip": ThreeViews, "text": TextOnly}
    return kinds[spec.architecture](spec)


def probabilities_of(logits: torch.Tensor, multi_label: bool) -> torch.Tensor:
    return (logits.double().sigmoid() if multi_label else logits.double().softmax(-1)).mean(0)


def loss_of(logits: torch.Tensor, targets: torch.Tensor, multi_label: bool) -> torch.Tensor:
    """Summed over views. The targets are shares, so hard and soft labels take the same path."""
    loss = nn.functional.binary_cross_entropy_with_logits if multi_label else nn.functional.cross_entropy
    return torch.stack([loss(view, targets) for view in logits]).sum()
