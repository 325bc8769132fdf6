"""Takes the calls that were never made out of a run. Logs and frameworks report them as failures, or as results.

As a step, such a call would teach the agent to repeat what a person has declined.
"""

from itertools import accumulate, compress

from lessonbook.records import Experience, Step, Turn, Warned, as_text
from lessonbook.text.injection import is_warning
from lessonbook.text.interruptions import is_pause, is_put_off, is_refusal


def was_made(step: Step) -> bool:
    return not (_is_declined(step) or is_put_off(_reply(step), is_error=step.error is not None) or is_warning(step))


def without_unmade_calls(run: Experience) -> Experience:
    """A declined call becomes a turn of the user. One that was warned of joins `warned`. Others are left out."""
    if run.error and is_pause(run.error):
        run = run.model_copy(update={"error": None, "success": run.success or None})
    if all(made := list(map(was_made, run.steps))):
        return run
    refusals = [
        Turn(role="user", text=f"(Declined {step.tool} {as_text(step.arguments)}) {_reply(step)}", after=index + 1)
        for index, step in enumerate(run.steps)
        if _is_declined(step)
    ]
    made_before = [0, *accumulate(made)]
    warned = run.warned or [
        Warned(tool=step.tool, arguments=step.arguments, after=index)
        for index, step in enumerate(run.steps)
        if is_warning(step)
    ]

    def placed[Event: (Turn, Warned)](events: list[Event]) -> list[Event]:
        ordered = sorted(events, key=lambda event: event.after)
        return [event.model_copy(update={"after": made_before[min(event.after, len(made))]}) for event in ordered]

    steps, turns = list(compress(run.steps, made)), placed([*refusals, *run.turns])
    return run.model_copy(update={"steps": steps, "turns": turns, "warned": placed(warned) or None})


def _is_declined(step: Step) -> bool:
    return is_refusal(_reply(step), is_error=step.error is not None)


def _reply(step: Step) -> str:
    return step.error or (step.result if isinstance(step.result, str) else "")
