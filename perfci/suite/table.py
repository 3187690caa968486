"""What every table of a suite shares."""

from pydantic import BaseModel, ConfigDict


class Table(BaseModel):
    """Unknown keys are refused, on the wire too: ignoring one would measure something else."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
