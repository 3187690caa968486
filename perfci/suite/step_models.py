"""How long a step of the simulated device takes for its batch."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from perfci.suite.problems import problem_of, unknown
from perfci.suite.table import Table

_Cost = Annotated[float, Field(ge=0, le=1000, strict=True)]


class StepModel(Table):
    """A step takes `base_ms`, plus each other cost times its quantity in the batch."""

    base_ms: float = Field(ge=1, le=10_000, strict=True)
    request_ms: _Cost = 0
    sqrt_requests_ms: _Cost = 0
    # For each token that is read beyond one for each request: uncached prompts, and drafts.
    prompt_token_ms: _Cost = 0
    # For each token that the batch's requests hold in the cache.
    context_token_ms: _Cost = 0
    # What the cache holds at the engine's usual share of memory.
    cache_tokens: int | None = Field(None, ge=1024, le=2**24, strict=True)
    # One GPU's memory. Engines choose their default limits on a batch by it.
    memory_gib: float | None = Field(None, gt=0, le=10_000, strict=True)


# From benchmarks/step_models.py. A series knows a model by its name, so a new fit needs a new name.
SHIPPED = {
    # Qwen3-32B.
    "32b-2xh100": StepModel(
        base_ms=14.3,
        request_ms=0.0666,
        prompt_token_ms=0.0572,
        context_token_ms=4.78e-05,
        cache_tokens=270_000,
        memory_gib=80,
    ),
    # Llama 3.1 70B in FP8, as is the next.
    "70b-1xh200": StepModel(
        base_ms=19.9,
        sqrt_requests_ms=0.303,
        prompt_token_ms=0.144,
        context_token_ms=8.15e-05,
        cache_tokens=370_000,
        memory_gib=140,
    ),
    "70b-4xh200": StepModel(
        base_ms=9.35,
        request_ms=0.0297,
        prompt_token_ms=0.0535,
        context_token_ms=1.93e-05,
        cache_tokens=490_000,
        memory_gib=140,
    ),
}


def _known_name_or_terms(value: Any) -> Any:
    """Check the value here, since Pydantic would report a bad table as "not a string"."""
    if isinstance(value, str) and value not in SHIPPED:
        raise ValueError(unknown("step model", value, SHIPPED))
    if isinstance(value, dict):
        for term in sorted(value.keys() - StepModel.model_fields.keys()):
            raise ValueError(unknown("term", term, StepModel.model_fields))
        try:
            return StepModel.model_validate(value)
        except ValidationError as error:
            raise ValueError(str(problem_of(error.errors()[0], "")).lstrip(".")) from None
    if not isinstance(value, str | StepModel | None):
        raise ValueError(f"must be a table of terms, or one of {', '.join(SHIPPED)}")
    return value


StepModelChoice = Annotated[str | StepModel | None, BeforeValidator(_known_name_or_terms)]
