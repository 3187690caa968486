"""The base of every value that crosses between workers and the service, or is stored."""

from pydantic import BaseModel, ConfigDict

# Raised only when one side could no longer read the other. New optional fields do not raise it.
WIRE_VERSION = 1


class Value(BaseModel):
    """Unknown fields are ignored, so that a newer sender can add some."""

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)
