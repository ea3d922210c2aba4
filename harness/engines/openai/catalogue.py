"""Hosted models' prices and context lengths, from the data that the genai-prices package carries."""

from datetime import UTC, datetime
from typing import Any

from harness.config.models import Prices


def listed(model: str, address: str) -> tuple[Prices | None, int | None]:
    """Only at a provider's own address: elsewhere the same name may cost anything."""
    if not address.startswith("https://"):
        return None, None
    from genai_prices.data_snapshot import get_snapshot

    try:
        entry = get_snapshot().find_provider_model(model, None, None, address)[1]
    except LookupError:
        return None, None
    rates = entry.get_prices(datetime.now(UTC))
    names = {"input": "input", "output": "output", "cached": "cache_read", "cache_write": "cache_write"}
    found = {ours: _rate(getattr(rates, f"{theirs}_mtok", None)) for ours, theirs in names.items()}
    return None if None in (found["input"], found["output"]) else Prices.model_validate(found), entry.context_window


def _rate(price: Any) -> float | None:
    """Dearer tiers begin at prompts far longer than an item."""
    return None if price is None else float(getattr(price, "base", price))
