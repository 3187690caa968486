"""The text of a pull request's comment, and of its check run."""

from dashboard.alerts.overheads import tracked_overheads
from dashboard.github.check_status import (
    CheckMark,
    ScenarioStatus,
    grid_of,
    headline_of,
    launch_of,
    outdated_note,
    statuses_of,
)
from dashboard.models import Check, PullRequest, Run
from perfci.report.markdown import cause_blocks, code_block, escape, repeat_blocks, verdict_blocks
from perfci.report.summary import summary_of
from perfci.text import clipped
from perfci.wording.findings import failure_sentence

# GitHub takes 65,535, which for a check run are bytes.
MAX_BYTES = 60_000
MAX_HEADLINE_LENGTH = 300


def comment_text(pull: PullRequest) -> str:
    check = pull.head_check()
    refusal = [f"> {escape(pull.refusal)}"] if pull.refusal else []
    if check is None or check.skipped:
        why = check.skipped if check else "it has no commits of its own"
        said = f"**Not measured** at `{pull.head_sha[:7]}`: {escape(why)}. {_page_link(pull)}"
        return "\n\n".join([said, *refusal, *([_how_to_run(check)] if check else [])])
    return check_text(check, refusal)


def check_text(check: Check, remarks: list[str] | None = None) -> str:
    statuses = statuses_of(check)
    base = "the merge queue's base" if check.merge_group_ref else "its merge base"
    opening = [
        f"**{_line(headline_of(statuses))}**",
        f"`{check.head.short_sha}` against {base} `{check.base.short_sha}`. "
        f"{_page_link(check.pull)}",
        *(remarks or []),
    ]
    if check.needs_approval:
        return "\n\n".join([*opening, _how_to_run(check)])
    statuses = [each for each in statuses if each.scenario]
    profiles = check.latest_runs(Run.Kind.PROFILE)
    by_launch: dict[str, list[ScenarioStatus]] = {}
    for each in statuses:
        by_launch.setdefault(launch_of(each.run) or each.scenario, []).append(each)
    # The first section's headline is the comment's own, so it is not repeated.
    sections = [
        _launch_section(name, own, profiles, with_headline=rank > 0)
        if launch_of(own[0].run)
        else _section(own[0], profiles.pop(name, None), with_headline=rank > 0)
        for rank, (name, own) in enumerate(by_launch.items())
    ]
    for name, profile in profiles.items():
        only_profiled = ScenarioStatus(CheckMark.NOT_RUN, "Not compared", name)
        sections.append(_section(only_profiled, profile, with_headline=True))
    closing = (
        "<sub>With write access, comment `/perfci run [SCENARIO...]`, `/perfci profile`, "
        "`/perfci cancel` or `/perfci accept`.</sub>"
    )
    room = MAX_BYTES - len("".join([*opening, closing]).encode())
    return "\n\n".join([*opening, *_fitted(sections, room), closing])


def _section(
    status: ScenarioStatus, profile: Run | None, *, with_headline: bool
) -> tuple[str, str]:
    """Return a scenario's section in full, and as one line in case room runs out."""
    run, name = status.run, escape(status.scenario)
    links = _links(run, profile)
    simulated = " (simulated)" if run and run.simulated else ""
    brief = f"- **{name}**: {_line(status.headline)}{simulated}. {links}"
    has_ended = run is not None and run.state in (Run.State.DONE, Run.State.FAILED)
    is_folded = status.mark is CheckMark.PASSED and with_headline and not profile
    blocks = [] if is_folded else [f"### {name}"]
    if with_headline and not is_folded:
        blocks.append(f"**{_line(status.headline)}**")
    if run and has_ended:
        blocks += _figures(run)
    if profile:
        blocks += _causes(profile)
    if run and has_ended:
        blocks += repeat_blocks(run.plan)
    body = "\n\n".join(blocks)
    if is_folded:
        return f"{brief}\n\n<details><summary>Figures</summary>\n\n{body}\n\n</details>", brief
    return f"{body}\n\n{links}", brief


def _launch_section(
    name: str, statuses: list[ScenarioStatus], profiles: dict[str, Run], *, with_headline: bool
) -> tuple[str, str]:
    """Return a launch's grid and causes, and one line. Its runs are removed from `profiles`."""
    first, runs = statuses[0], [each.run for each in statuses if each.run]
    own = [profiles.pop(each.scenario) for each in statuses if each.scenario in profiles]
    grid = grid_of(runs)
    headline = _line(first.headline)
    if grid and first.mark is not CheckMark.ACCEPTED:
        headline = _line(grid.headline + outdated_note(statuses))
    shown = next((run for run in runs if own and run.scenario == own[0].scenario), runs[0])
    links = _links(shown, own[0] if own else None)
    brief = f"- **{escape(name)}**: {headline}. {links}"
    if grid is None:
        return brief, brief
    blocks = [f"### {escape(name)}", *([f"**{headline}**"] if with_headline else [])]
    blocks += verdict_blocks(grid)
    for profile in own:
        blocks += [f"#### {escape(profile.scenario)}", *_causes(profile)]
    if first.mark is CheckMark.FAILED and first.run and first.run.failure:
        blocks += _figures(first.run)
    return "\n\n".join([*blocks, *repeat_blocks(shown.plan), links]), brief


def _links(run: Run | None, profile: Run | None) -> str:
    return " · ".join(
        f"[{words}]({each.url})"
        for words, each in (("Trials and logs", run), ("Profiles", profile))
        if each
    )


def _figures(run: Run) -> list[str]:
    if run.failure:
        return [code_block(run.failure.log_tail)] if run.failure.log_tail else []
    trials = tuple(trial.result for trial in run.trials.filter(attempt=run.attempt))
    blocks = verdict_blocks(summary_of(run.plan, run.result.model_copy(update={"trials": trials})))
    overheads = tracked_overheads(run)
    if overheads:
        why = f"This change leaves {run.plan.scenario.reference} as it is, so it did not run."
        blocks.append(escape(" ".join([why, *overheads])))
    return blocks


def _causes(profile: Run) -> list[str]:
    if profile.state in Run.UNFINISHED:
        return ["Both sides are being profiled; the cause will appear here."]
    if profile.failure:
        return [f"Profiling failed. {_line(failure_sentence(profile.plan, profile.failure))}"]
    return cause_blocks(profile.diagnosis) if profile.diagnosis else []


def _fitted(sections: list[tuple[str, str]], room: int) -> list[str]:
    """Keep each section whole or as one line. A cut could break its escaping or code block."""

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


def _page_link(pull: PullRequest) -> str:
    return f"[History in perfci]({pull.url})"


def _how_to_run(check: Check) -> str:
    if not check.needs_approval:
        return "To measure it, someone with write access comments `/perfci run`."
    return (
        "To run it in a sandbox, someone with write access reads the change and comments:\n\n"
        + code_block(f"/perfci run {check.head.sha}")
    )


def _line(text: str) -> str:
    return escape(clipped(text, MAX_HEADLINE_LENGTH))
