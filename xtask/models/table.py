"""Prints the built-in table of models. `cargo xtask models` installs the two data sets and runs this.

The argument is the folder of the npm package `@earendil-works/pi-ai`. `genai-prices` must be importable.
"""

import json
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from genai_prices.data import providers

Json = dict[str, Any]

PROVIDERS = ("anthropic", "deepseek", "google", "groq", "openai", "openrouter")
# Of the models that only `genai-prices` has, these hold a conversation.
FAMILIES = {
    "anthropic": ("claude-",),
    "google": ("gemini-",),
    "groq": ("llama-3", "meta-llama/llama-4", "moonshotai/", "qwen/"),
    "openai": ("gpt-", "o1", "o3", "o4"),
}
NOT_CHAT = ("audio", "embedding", "gpt-oss", "image", "instruct", "live", "realtime", "transcribe", "tts")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# pi-ai's names for the efforts that a reasoning model has unless its map says otherwise.
USUAL_EFFORTS = ("off", "low", "medium", "high")
RATES = {"input": "input", "output": "output", "cache_read": "cacheRead", "cache_write": "cacheWrite"}

# Neither data set has these two rules. They follow the model profiles of pydantic-ai 2.85.0.
NO_FORCED_TOOL = (
    "fable-5-1",
    "fable-5-2",
    "mythos-5-1",
    "mythos-5-2",
    "opus-5-5",
    "opus-5-6",
    "sonnet-5-5",
    "sonnet-5-6",
)
BINDS_REASONING = (
    "fable-5-1",
    "fable-5-2",
    "mythos-5-2",
    "opus-5-5",
    "opus-5-6",
    "sonnet-5-5",
    "sonnet-5-6",
    "haiku-5-5",
)

NOW = datetime.now(UTC)


def described(package: Path, provider: str) -> dict[str, Json]:
    """The chat models that pi-ai describes, by id."""
    by_api = json.loads((package / f"dist/providers/data/{provider}.json").read_text())
    models = (model for group in by_api.values() for model in group.values())
    return {model["id"]: model for model in models if model["type"] == "chat" and not model["id"].endswith(":batch")}


def rates_at(prices: object, prompt_tokens: int) -> Json:
    """The rates of a `genai-prices` price for a prompt of that size."""
    rates = {}
    for name in RATES:
        rate = vars(prices).get(f"{name}_mtok")
        if rate is not None and hasattr(rate, "tiers"):
            rate = [rate.base, *(tier.price for tier in rate.tiers if prompt_tokens > tier.start)][-1]
        if rate is not None:
            rates[name] = float(rate)
    return rates


def listed_price(model: Any) -> Json | None:  # noqa: ANN401
    """Today's price in `genai-prices`, at the dearest hour."""
    hours = (model.get_prices(NOW.replace(hour=hour, minute=30)) for hour in range(24))
    prices = max(hours, key=lambda prices: rates_at(prices, 0).get("output", 0))
    price = rates_at(prices, 0)
    starts = sorted({tier.start for rate in vars(prices).values() for tier in getattr(rate, "tiers", [])})
    tiers = [{"above": start, **rates_at(prices, start + 1)} for start in starts]
    return with_tiers(price, tiers) if "input" in price and "output" in price else None


def described_price(model: Json) -> Json | None:
    """The price in pi-ai, where zero stands for both free and unknown."""

    def rates(cost: Json) -> Json:
        return {ours: cost[theirs] for ours, theirs in RATES.items() if cost.get(theirs, 0) > 0}

    if model["id"].endswith(":free"):
        return {"input": 0, "output": 0}
    price = rates(model["cost"])
    tiers = [{"above": tier["inputTokensAbove"], **rates(tier)} for tier in model["cost"].get("tiers", [])]
    return with_tiers(price, tiers) if "input" in price and "output" in price else None


def with_tiers(price: Json, tiers: list[Json]) -> Json:
    return {**price, "tiers": tiers} if tiers else price


def takes_effort(model: Json, effort: str) -> bool:
    level = "off" if effort == "none" else effort
    levels = model.get("thinkingLevelMap", {})
    if level in USUAL_EFFORTS:
        return levels.get(level, level) is not None
    return str(levels.get(level)).lower() == level


def facts(provider: str, model: Json) -> Json:
    efforts = [effort for effort in EFFORTS if model["reasoning"] and takes_effort(model, effort)]
    info = {
        "max_output_tokens": model["maxTokens"],
        "modalities": [m for m in ("text", "image") if m in model["input"]],
    }
    if len(efforts) < len(EFFORTS):
        info["efforts"] = efforts
    # Claude and GPT take a temperature only while they do not reason.
    always_reasons = model["reasoning"] and "none" not in efforts and provider in ("anthropic", "openai")
    if always_reasons or model.get("compat", {}).get("supportsTemperature") is False:
        info["takes_temperature"] = False
    return info


def claude_rules(model_id: str) -> Json:
    family = model_id.removeprefix("anthropic/").replace(".", "-").removeprefix("claude-")
    rules = {}
    if family.startswith(NO_FORCED_TOOL):
        rules["takes_forced_tool_choice"] = False
    if family.startswith(BINDS_REASONING):
        rules["binds_reasoning"] = True
    return rules


def entries(package: Path, provider: str) -> Iterator[tuple[str, Json]]:
    catalog = next(catalog for catalog in providers if catalog.id == provider)
    models = described(package, provider)
    others = (model.id for model in catalog.models if model.id.startswith(FAMILIES.get(provider, ())))
    for model_id in sorted({*models, *(other for other in others if not any(word in other for word in NOT_CHAT))}):
        model, listed = models.get(model_id), catalog.find_model(model_id)
        # pi-ai gives some windows as the size above which the price rises.
        window = max(model["contextWindow"] if model else 0, (listed.context_window or 0) if listed else 0)
        info = {"context_window": window} if window else {}
        info |= (facts(provider, model) if model else {}) | claude_rules(model_id)
        is_listed = listed and not model_id.endswith(":free")
        price = (listed_price(listed) if is_listed else None) or (described_price(model) if model else None)
        yield f"{provider}:{model_id}", {"info": info, **({"price": price} if price else {})}


def price_the_router(table: dict[str, Json]) -> None:
    """The router reports each reply's cost. A cap needs a figure beforehand, so it gets the 95th percentile."""
    prices = [entry["price"] for name, entry in table.items() if name.startswith("openrouter:") and "price" in entry]
    rank = len(prices) * 95 // 100
    percentile = {side: sorted(price[side] for price in prices)[rank] for side in ("input", "output")}
    table["openrouter:openrouter/auto"]["price"] = percentile


def main() -> None:
    package = Path(sys.argv[1])
    table = {name: entry for provider in PROVIDERS for name, entry in entries(package, provider)}
    price_the_router(table)
    pi_version = json.loads((package / "package.json").read_text())["version"]
    print(f"# Written by `cargo xtask models` on {NOW.date()}. Do not edit it.")
    print(f"# Prices and windows: genai-prices {version('genai-prices')}.")
    print(f"# Output limits, modalities and parameters: @earendil-works/pi-ai {pi_version}.")
    print("# Both are under the MIT licence; see NOTICE.")
    for name, entry in table.items():
        print(f"{name}\t{json.dumps(entry, separators=(',', ':'))}")


if __name__ == "__main__":
    main()
