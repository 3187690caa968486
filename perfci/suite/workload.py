"""The requests that a trial sends. As in model.py, keys' comments become the manual's rows."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, model_validator

from perfci.suite.request_parts import checked_body, checked_field, checked_headers, checked_path
from perfci.suite.secret_names import MASK, is_secret_header
from perfci.suite.table import Table

Protocol = Literal[
    "openai-completions", "openai-chat", "openai-responses", "anthropic-messages", "generate"
]
Positive = Annotated[float, Field(gt=0, strict=True)]
Spread = Annotated[float, Field(ge=0, lt=100, strict=True)]
FieldName = Annotated[str, AfterValidator(checked_field)]
# One name may stand for a list of one.
FieldNames = Annotated[
    tuple[FieldName, ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]

DEFAULT_CONCURRENCY = 8
# Prompts are made before the load starts, at about six bytes a token.
MAX_TOTAL_PROMPT_TOKENS = 100_000_000
# Each can end an answer early, even with ignore_eos.
_STOPPING_FIELDS = (
    *("stop", "stop_token_ids", "response_format", "structured_outputs", "tools"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
    *("json_schema", "regex", "ebnf"),
)


class Workload(Table):
    # Requests in flight over all instances: 8, or up to 20,000.
    concurrency: StrictInt | None = Field(None, ge=1, le=20_000)
    # Requests a second, in place of `concurrency`, or `"max"`.
    rate: Annotated[Positive, Field(le=100_000)] | Literal["max"] | None = None
    # The gamma shape of the gaps: 1 is Poisson, less is burstier.
    burstiness: float = Field(1, ge=0.01, le=1e6, strict=True)
    # Up to a million, and 100 million prompt tokens.
    requests: StrictInt = Field(64, ge=1, le=1_000_000)
    # Sent first, unmeasured, and sharing no prefix with the rest.
    warmup_requests: StrictInt = Field(8, ge=0, le=1_000_000)
    # Exact, but for a chat template. Output is fixed with `ignore_eos`, at temperature 0.
    prompt_tokens: StrictInt = Field(128, ge=1, le=1_000_000)
    output_tokens: StrictInt = Field(64, ge=1, le=1_000_000)
    # Spreads are half the range, or with `lognormal` the deviation, capped at four times the mean.
    length_distribution: Literal["uniform", "lognormal"] = "uniform"
    prompt_spread_pct: Spread = 0
    output_spread_pct: Spread = 0
    # How much of a prompt is shared, and how many such prefixes there are.
    shared_prefix_tokens: StrictInt = Field(0, ge=0)
    shared_prefixes: StrictInt = Field(1, ge=1, le=1_000_000)
    # Earlier messages, and the share of requests that have them.
    history_tokens: StrictInt = Field(0, ge=0, le=1_000_000)
    history_pct: float = Field(100, gt=0, le=100, strict=True)
    # With `"mixed"`, characters span tokens.
    script: Literal["latin", "mixed"] = "latin"
    # Made-up images in each request.
    images: StrictInt = Field(0, ge=0, le=16)
    # Drop each stream after so many.
    cancel_after_tokens: StrictInt | None = Field(None, ge=1, le=1_000_000)
    # A file of requests.
    dataset: str | None = Field(None, min_length=1)
    # Limits for goodput and capacity.
    goodput_ttft_ms: Positive | None = None
    goodput_tpot_ms: Positive | None = None
    goodput_e2e_ms: Positive | None = None
    # The longest wait for a token, unless others are streaming.
    stall_timeout_s: Positive = 60
    # In place of the target's.
    protocol: Protocol | None = None
    # Merged into each request, up to 1 MiB and 32 levels. `{prompt}` stands for the prompt.
    body: Annotated[dict[str, Any], AfterValidator(checked_body)] = {}
    # Fields to leave out, such as `a.b`.
    omit: FieldNames = Field((), max_length=100)
    # Up to 64, of 8,192 characters each.
    headers: Annotated[dict[str, str], BeforeValidator(checked_headers)] = Field({}, repr=False)
    # In place of the protocol's route.
    path: Annotated[str, AfterValidator(checked_path)] | None = None
    # The output length's name.
    max_tokens_field: FieldName = "max_tokens"
    # Requests in each conversation, and the pause after each answer.
    turns: StrictInt = Field(1, ge=1, le=1000)
    turn_pause_ms: float = Field(0, ge=0, le=3_600_000, strict=True)

    def __hash__(self) -> int:
        """Pydantic's own hash fails on the fields that are dicts."""
        return hash(tuple(value for _, value in self if not isinstance(value, dict)))

    @property
    def server_chooses_length(self) -> bool:
        """Whether answers may end early, so that two arms may rightly differ in output tokens."""
        sent = {name: value for name, value in self.body.items() if name not in self.omit}
        ignores_eos = "ignore_eos" not in self.omit and sent.get("ignore_eos", True)
        return not (ignores_eos and self.limits_length) or any(map(sent.get, _STOPPING_FIELDS))

    @property
    def has_fixed_output(self) -> bool:
        """Whether any two correct servers produce the same number of tokens for it."""
        return not (self.server_chooses_length or self.cancel_after_tokens or self.rate == "max")

    @property
    def samples(self) -> int:
        """How many answers the server makes for each request."""
        asked = (self.body.get(name) for name in ("n", "best_of") if name not in self.omit)
        return max([1, *(count for count in asked if type(count) is int)])

    @property
    def goodput_limits_ms(self) -> dict[str, float]:
        """The goodput limits that are set, by the latency that each limits."""
        limits = {
            "ttft_ms": self.goodput_ttft_ms,
            "tpot_ms": self.goodput_tpot_ms,
            "e2e_ms": self.goodput_e2e_ms,
        }
        return {latency: limit for latency, limit in limits.items() if limit}

    @property
    def limits_length(self) -> bool:
        return self.max_tokens_field not in self.omit or self.length_in_body is not None

    @property
    def length_fields(self) -> tuple[str, ...]:
        return self.max_tokens_field, "max_completion_tokens", "max_output_tokens", "max_tokens"

    @property
    def length_in_body(self) -> int | None:
        """An output length that `body` gives every request."""
        for name in self.length_fields:
            length = self.body.get(name)
            if type(length) is int and length > 0 and name not in self.omit:
                return length
        return None

    @property
    def secret_headers(self) -> dict[str, str]:
        return {name: text for name, text in self.headers.items() if is_secret_header(name, text)}

    def masked(self) -> Self:
        """Hide secret headers, so that none is shown and a renewed key starts no new series."""
        headers = self.headers | dict.fromkeys(self.secret_headers, MASK)
        return self.model_copy(update={"headers": headers})

    @model_validator(mode="after")
    def _has_one_pace(self) -> Self:
        if self.concurrency is not None and self.rate is not None:
            raise ValueError('set "concurrency" or "rate", not both')
        if self.burstiness != 1 and self.rate is None:
            raise ValueError('"burstiness" needs a "rate"; set one')
        if self.rate == "max" and not self.goodput_limits_ms:
            raise ValueError(
                'the highest "rate" needs a limit to keep; set "goodput_ttft_ms", '
                '"goodput_tpot_ms" or "goodput_e2e_ms"'
            )
        if self.turn_pause_ms and self.turns == 1 and not self.dataset:
            raise ValueError('"turn_pause_ms" needs "turns" above 1; set it')
        return self

    @model_validator(mode="after")
    def _has_prompts_that_can_be_made(self) -> Self:
        if self.shared_prefix_tokens >= self.prompt_tokens:
            raise ValueError('"shared_prefix_tokens" is part of "prompt_tokens"; make it smaller')
        if self.shared_prefixes > 1 and not self.shared_prefix_tokens:
            raise ValueError('"shared_prefixes" needs "shared_prefix_tokens"; set it')
        shaped = self.prompt_spread_pct or self.output_spread_pct or self.shared_prefix_tokens
        if self.dataset and (
            shaped or self.history_tokens or self.images or self.script != "latin"
        ):
            raise ValueError(
                'a "dataset" brings its own prompts; remove spreads, prefixes, history, images '
                'and "script"'
            )
        if self.history_pct != 100 and not self.history_tokens:
            raise ValueError('"history_pct" needs "history_tokens"; set it')
        if self.history_tokens and self.shared_prefix_tokens:
            raise ValueError('"history_tokens" would come before the shared prefix; keep one')
        longest = self.prompt_tokens + self.history_tokens
        if max(self.requests, self.warmup_requests) * longest > MAX_TOTAL_PROMPT_TOKENS:
            raise ValueError(
                f"more than {MAX_TOTAL_PROMPT_TOKENS:,} prompt tokens in all; "
                'lower "requests" or "prompt_tokens"'
            )
        return self
