"""Figures that are noted as a run ends, so that no page has to read through runs and trials."""

from datetime import timedelta

from django.db.models import Sum

from dashboard.models import GpuDay, ReferenceVersion, Run


def count_gpu_time(run: Run) -> None:
    """The day's sum is taken anew, so doing this twice counts nothing twice."""
    if not (run.gpu_s and run.ended_at):
        return
    midnight = run.ended_at.replace(hour=0, minute=0, second=0, microsecond=0)
    that_day = Run.objects.filter(
        project=run.project_id, ended_at__gte=midnight, ended_at__lt=midnight + timedelta(days=1)
    )
    GpuDay.objects.update_or_create(
        project_id=run.project_id,
        day=midnight.date(),
        defaults=that_day.aggregate(gpu_s=Sum("gpu_s")),
    )


def note_engine_version(run: Run) -> None:
    """The vLLM of a tracked commit, by which charts mark upgrades."""
    if run.kind != Run.Kind.TRACK or run.state != Run.State.DONE:
        return
    # The reference's, where there is one: "head-reference" sorts after "head".
    trial = run.trials.filter(attempt=run.attempt).order_by("-arm").first()
    version = trial.result.packages.get("vllm") if trial else None
    if version:
        ReferenceVersion.objects.update_or_create(
            commit_id=run.commit_id, scenario=run.scenario, defaults={"version": version[:100]}
        )
