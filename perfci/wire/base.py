"""The base of every value that crosses between workers and the service, or is stored."""

from pydantic import BaseModel, ConfigDict

# The service refuses a worker of another version. Raise it with each release that changes a value.
WIRE_VERSION = 2


class Value(BaseModel):
    """Unknown fields are ignored, so that a stored value outlives a field that is dropped."""

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)
