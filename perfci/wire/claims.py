"""What a worker and the service say to each other about who holds a run."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from perfci.errors import BadInput
from perfci.metrics import is_counted
from perfci.suite.model import MAX_LABELS, Label
from perfci.wire.base import WIRE_VERSION, Value
from perfci.wire.results import Count, Plan, Progress, Testbed, Trial

MAX_FILE_BYTES = 512 * 2**20
MAX_ROUND = 10_000
MAX_WORDS_CHARS = 2000

ShortText = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=MAX_WORDS_CHARS)]

# Only some runs need these tools on a host. Each has its description for messages.
Tool = Literal["containers", "counter"]
TOOLS: dict[Tool, str] = {
    "containers": "Docker or Podman, for its image",
    "counter": "Valgrind and a C compiler, to count instructions (`apt install valgrind gcc`)",
}


def tools_for(plan: Plan) -> list[Tool]:
    needed: dict[Tool, bool] = {
        "containers": any(target.image for target in plan.targets.values()),
        "counter": is_counted(plan.scenario.watch),
    }
    return [tool for tool in TOOLS if needed[tool]]


class Obstacle(Value):
    """What keeps a worker from starting some runs, or all, for the time being."""

    reason: ShortText
    # Runs that need no more GPUs than this can still start. None means that no run can.
    free_gpus: Count | None = None
    # If False, the obstacle may clear by itself, so people are notified only if it lasts.
    needs_a_person: bool = False


class Greeting(Value):
    """How a worker or a dispatcher describes itself in each call."""

    wire_version: int = Field(WIRE_VERSION, strict=True)
    identity: str = Field(pattern=r"^[0-9a-f]{1,64}$")
    name: str = Field(pattern=r"^[^\x00-\x1f]{1,200}$")
    version: str = Field("", pattern=r"^[!-~]{0,100}$")
    labels: tuple[Label, ...] = Field((), max_length=MAX_LABELS)
    obstacle: Obstacle | None = None

    @model_validator(mode="before")
    @classmethod
    def _speaks_our_version(cls, given: object) -> object:
        """This is checked first, since another version may differ in every other field."""
        theirs = given.get("wire_version") if isinstance(given, dict) else None
        if type(theirs) is int and theirs != WIRE_VERSION:
            remedy = (
                "Upgrade the worker to the service's release, and start it again."
                if theirs < WIRE_VERSION
                else "Upgrade the service to the worker's release."
            )
            raise BadInput(
                f"the worker speaks version {theirs} of perfci's protocol and the service "
                f"speaks {WIRE_VERSION}. {remedy}"
            )
        return given


class Offer(Greeting):
    """An idle worker, asking for a run."""

    testbed: Testbed
    gpus: tuple[Count, ...] = Field((), max_length=4096)
    sandbox: bool = False
    missing_tools: tuple[Tool, ...] = Field((), max_length=len(TOOLS))
    # The worker takes at most one run and exits, so it is not reported as missing afterwards.
    once: bool = False
    # The previous offer got no answer, so any run that it claimed was never started.
    repeated: bool = False


class Claim(Value):
    run: int
    attempt: int
    lease_s: float
    # Not parsed here, so that a plan which the worker cannot read fails only its own run.
    plan: dict[str, Any]
    # The last attempt that made any trials, and those trials. Its whole rounds may be resumed.
    earlier_attempt: int | None = None
    earlier_trials: tuple[Trial, ...] = ()
    # The other runs that this one's launches serve. Each has its own attempt and lease.
    beside: tuple["Claim", ...] = ()


class Resumption(Value):
    """The rounds of an earlier attempt that count for this one."""

    attempt: int = Field(ge=1, lt=2**31)
    rounds: tuple[Annotated[int, Field(ge=0, le=MAX_ROUND)], ...] = Field(max_length=1000)


class Renewal(Value):
    progress: Progress | None = None


class LockText(Value):
    family: str = Field(pattern=r"^[0-9a-f]{1,128}$")
    text: str = Field(pattern=r"^[^\x00]*$", max_length=2**20)
