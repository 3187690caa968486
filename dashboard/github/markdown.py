"""The text of a pull request's comment, and of its check run."""

from django.conf import settings

from dashboard.alerts.overheads import tracked_overheads
from dashboard.github.check_status import Mark, Standing, headline_of, standings_of
from dashboard.models import Check, PullRequest, Run
from perfci.report.markdown import code_block, escape, scenario_report
from perfci.wording import failure_sentence

# GitHub takes 65,535, which for a check run are bytes.
MAX_BYTES = 60_000
MAX_HEADLINE_LENGTH = 300


def comment_text(pull: PullRequest) -> str:
    check = pull.head_check()
    refusal = [f"> {escape(pull.refusal)}"] if pull.refusal else []
    if check is None or check.skipped:
        why = check.skipped if check else "it has no commits of its own"
        said = f"**Not measured** at `{pull.head_sha[:7]}`: {escape(why)}."
        return "\n\n".join([said, *refusal, *([_how_to_run(check)] if check else [])])
    return check_text(check, refusal)


def check_text(check: Check, remarks: list[str] | None = None) -> str:
    standings = standings_of(check)
    opening = [
        f"**{_line(headline_of(standings))}**",
        f"`{check.head.short_sha}` against its merge base `{check.base.short_sha}`.",
        *(remarks or []),
    ]
    if check.needs_approval:
        return "\n\n".join([*opening, _how_to_run(check)])
    profiles = check.latest_runs(Run.Kind.PROFILE)
    is_alone = len(standings) == 1
    sections = [_section(each, profiles.pop(each.scenario, None), is_alone) for each in standings]
    for name, profile in profiles.items():
        sections.append(_section(Standing(Mark.NOT_RUN, "Not compared", name), profile, False))
    closing = (
        "<sub>With write access, comment `/perfci run [SCENARIO...]`, `/perfci profile`, "
        "`/perfci cancel` or `/perfci accept`.</sub>"
    )
    room = MAX_BYTES - len("".join([*opening, closing]).encode())
    return "\n\n".join([*opening, *_fitted(sections, room), closing])


def link_of(check: Check, standings: list[Standing]) -> str:
    return settings.PUBLIC_URL + (standings[0].run or check.pull.project).get_absolute_url()


def _section(standing: Standing, profile: Run | None, is_alone: bool) -> tuple[str, str]:
    """In full, and in one line."""
    run, name = standing.run, escape(standing.scenario)
    links = [
        f"[{words}]({settings.PUBLIC_URL}{each.get_absolute_url()})"
        for words, each in (("Trials and logs", run), ("Profiles", profile))
        if each
    ]
    brief = f"- **{name}**: {_line(standing.headline)}. {' · '.join(links)}"
    diagnosis = profile.diagnosis if profile else None
    if run and run.state in (Run.State.DONE, Run.State.FAILED):
        trials = tuple(trial for by_arm in run.whole_rounds() for trial in by_arm.values())
        result = run.result.model_copy(update={"trials": trials})
        report = scenario_report(run.plan, result, diagnosis).rstrip()
        # The opening line has said the headline, and the reader needs no second copy.
        heading, headline, rest = report.split("\n\n", 2)
        blocks = [heading, *([] if is_alone else [headline]), rest]
        if overheads := tracked_overheads(run):
            why = f"This change leaves {run.plan.scenario.reference} as it is, so it did not run."
            blocks.append(escape(" ".join([why, *overheads])))
    else:
        causes = diagnosis.causes if diagnosis else ()
        blocks = [
            f"### {name}",
            f"{_line(standing.headline)}.",
            *(_line(c.summary) for c in causes),
        ]
    if profile and profile.state in Run.UNFINISHED:
        blocks.append("Both sides are being profiled; the cause will appear here.")
    elif profile and profile.failure:
        blocks.append(f"Profiling failed. {_line(failure_sentence(profile.plan, profile.failure))}")
    full = "\n\n".join([*blocks, " · ".join(links)])
    if standing.mark is Mark.PASSED and not is_alone and not profile:
        full = f"{brief}\n\n<details><summary>Figures</summary>\n\n{full}\n\n</details>"
    return full, brief


def _fitted(sections: list[tuple[str, str]], room: int) -> list[str]:
    """Whole sections only, since a cut could leave a code block open or a mention bare."""

    def size(text: str) -> int:
        return len(text.encode()) + 2

    texts: list[str] = []
    for _, brief in sections:
        if size(brief) > room:
            return [*texts, f"{len(sections) - len(texts)} more scenarios did not fit."]
        texts.append(brief)
        room -= size(brief)
    for index, (full, brief) in enumerate(sections):
        if (more := size(full) - size(brief)) <= room:
            texts[index], room = full, room - more
    return texts


def _how_to_run(check: Check) -> str:
    if not check.needs_approval:
        return "To measure it, someone with write access comments `/perfci run`."
    return (
        "To run it in a sandbox, someone with write access reads the change and comments:\n\n"
        + code_block(f"/perfci run {check.head.sha}")
    )


def _line(text: str) -> str:
    return escape(text if len(text) <= MAX_HEADLINE_LENGTH else f"{text[:MAX_HEADLINE_LENGTH]}…")
