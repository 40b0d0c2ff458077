//! Usage in OpenAI's two protocols, which differ only in the names of the counts.

use keelwork_core::Usd;
use serde::Deserialize;

use super::borrowed::{Raw, parse};
use super::{Draft, Fault, draft::update};

/// Gateways send either set of names, or both.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Counts<'a> {
    prompt_tokens: Raw<'a>,
    completion_tokens: Raw<'a>,
    prompt_tokens_details: Option<Details<'a>>,
    completion_tokens_details: Option<Details<'a>>,
    prompt_cache_hit_tokens: Raw<'a>,

    input_tokens: Raw<'a>,
    output_tokens: Raw<'a>,
    input_tokens_details: Option<Details<'a>>,
    output_tokens_details: Option<Details<'a>>,

    total_tokens: Raw<'a>,

    /// OpenRouter: what it charges, in dollars.
    cost: Raw<'a>,
    /// OpenRouter: the call went on the user's own key with the provider, who bills it too.
    is_byok: Raw<'a>,
    cost_details: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct CostDetails<'a> {
    upstream_inference_cost: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Details<'a> {
    cached_tokens: Raw<'a>,
    cache_write_tokens: Raw<'a>,
    reasoning_tokens: Raw<'a>,
}

pub(super) fn take_usage(counts: Raw<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
    if !counts.is_given() {
        return Ok(());
    }
    let counts: Counts<'_> = parse(counts.json())?;
    let usage = draft.usage.get_or_insert_default();
    let larger = |one: Raw<'_>, other: Raw<'_>| one.count().max(other.count());
    usage.input = larger(counts.prompt_tokens, counts.input_tokens).unwrap_or(usage.input);
    usage.output = larger(counts.completion_tokens, counts.output_tokens).unwrap_or(usage.output);
    // Some servers leave reasoning out of the output's count, but bill it and count it in the total.
    if let Some(total) = counts.total_tokens.count().filter(|_| usage.input > 0) {
        usage.output = usage.output.max(total.saturating_sub(usage.input));
    }
    let input = counts.prompt_tokens_details.or(counts.input_tokens_details).unwrap_or_default();
    let output = counts.completion_tokens_details.or(counts.output_tokens_details).unwrap_or_default();
    usage.cache_read = larger(input.cached_tokens, counts.prompt_cache_hit_tokens).unwrap_or(usage.cache_read);
    update(&mut usage.cache_write, input.cache_write_tokens);
    update(&mut usage.reasoning, output.reasoning_tokens);
    if let Some(own) = dollars(counts.cost) {
        let details = counts.is_byok.is_given().then(|| parse::<CostDetails<'_>>(counts.cost_details.json()));
        draft.receipt.cost = match details {
            None => Some(own),
            // Without the provider's part the figure is too low, and the price is the better guide.
            Some(details) => details.ok().and_then(|it| dollars(it.upstream_inference_cost)).map(|rest| own + rest),
        };
    }
    Ok(())
}

fn dollars(amount: Raw<'_>) -> Option<Usd> {
    Some(amount.json()).filter(|json| !json.is_empty())?.parse::<f64>().ok()?.try_into().ok()
}
