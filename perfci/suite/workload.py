"""The requests that a trial sends."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictInt, model_validator

from perfci.suite.table import Table

Protocol = Literal["openai-completions", "openai-chat", "generate"]
Positive = Annotated[float, Field(gt=0, strict=True)]
Spread = Annotated[float, Field(ge=0, lt=100, strict=True)]

DEFAULT_CONCURRENCY = 8
# Prompts are made before the load starts, at about six bytes a token.
MAX_TOTAL_PROMPT_TOKENS = 100_000_000


class Workload(Table):
    concurrency: StrictInt | None = Field(None, ge=1, le=20_000)
    rate: Positive | None = Field(None, le=100_000)
    # The shape of the gamma distribution of gaps: 1 is Poisson, less is burstier.
    burstiness: float = Field(1, ge=0.01, le=1e6, strict=True)
    requests: StrictInt = Field(64, ge=1, le=1_000_000)
    warmup_requests: StrictInt = Field(8, ge=0, le=1_000_000)
    prompt_tokens: StrictInt = Field(128, ge=1, le=1_000_000)
    output_tokens: StrictInt = Field(64, ge=1, le=1_000_000)
    length_distribution: Literal["uniform", "lognormal"] = "uniform"
    # Of the mean: half the range when uniform, the standard deviation when lognormal.
    prompt_spread_pct: Spread = 0
    output_spread_pct: Spread = 0
    # Part of prompt_tokens.
    shared_prefix_tokens: StrictInt = Field(0, ge=0)
    shared_prefixes: StrictInt = Field(1, ge=1, le=1_000_000)
    dataset: str | None = Field(None, min_length=1)
    goodput_ttft_ms: Positive | None = None
    goodput_tpot_ms: Positive | None = None
    goodput_e2e_ms: Positive | None = None
    stall_timeout_s: Positive = 60

    @model_validator(mode="after")
    def _has_one_pace(self) -> Self:
        if self.concurrency is not None and self.rate is not None:
            raise ValueError('set "concurrency" or "rate", not both')
        if self.burstiness != 1 and self.rate is None:
            raise ValueError('"burstiness" needs a "rate"; set one')
        return self

    @model_validator(mode="after")
    def _has_prompts_that_can_be_made(self) -> Self:
        if self.shared_prefix_tokens >= self.prompt_tokens:
            raise ValueError('"shared_prefix_tokens" is part of "prompt_tokens"; make it smaller')
        if self.shared_prefixes > 1 and not self.shared_prefix_tokens:
            raise ValueError('"shared_prefixes" needs "shared_prefix_tokens"; set it')
        shaped = self.prompt_spread_pct or self.output_spread_pct or self.shared_prefix_tokens
        if self.dataset and shaped:
            raise ValueError('a "dataset" brings its own prompts; remove spreads and prefixes')
        if max(self.requests, self.warmup_requests) * self.prompt_tokens > MAX_TOTAL_PROMPT_TOKENS:
            raise ValueError(
                f"more than {MAX_TOTAL_PROMPT_TOKENS:,} prompt tokens in all; "
                'lower "requests" or "prompt_tokens"'
            )
        return self
