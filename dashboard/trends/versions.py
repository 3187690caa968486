"""Note the vLLM of each tracked commit as its run ends."""

from typing import Any

from django.dispatch import receiver

from dashboard import events
from dashboard.models import ReferenceVersion, Run


@receiver(events.run_ended)
def note_version(run: Run, **_: Any) -> None:
    if run.kind != Run.Kind.TRACK or run.state != Run.State.DONE:
        return
    # The reference's, where there is one: "head-reference" sorts after "head".
    trial = run.trials.filter(attempt=run.attempt).order_by("-arm").first()
    if trial and (version := trial.result.packages.get("vllm")):
        ReferenceVersion.objects.update_or_create(
            commit_id=run.commit_id, scenario=run.scenario, defaults={"version": version[:100]}
        )
