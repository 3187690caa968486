"""One suspicion, pursued through runs to its findings."""

from perfci.investigation.model import Finding, FinishedRun, Question, Step
from perfci.investigation.questions import next_step

__all__ = ["Finding", "FinishedRun", "Question", "Step", "next_step"]
