"""The kinds of remedy. Each is one file with its detector, its wording and its grounds, and is listed here once.

A file has `remedies(sample)` if runs can show its remedy mending a call, `conditions(sample)` if it has conditions for
the miner to test, or both. Where two explain a failure equally well, the earlier in this list is taught.
"""

from lessonbook.reflection.counting.remedies import (
    call_first,
    changed_argument,
    list_length,
    number_limit,
    record_state,
    retry,
    stop_repeating,
    unknown_value,
    value_form,
)

MENDS = (call_first.remedies, changed_argument.remedies, retry.remedies)
CONDITIONS = (
    list_length.conditions,
    record_state.conditions,
    value_form.conditions,
    unknown_value.conditions,
    number_limit.conditions,
    number_limit.largest_that_works,
    call_first.conditions,
    value_form.refused_values,
)
OUTCOME_CONDITIONS = (record_state.conditions, value_form.refused_values, call_first.conditions)
"""Those that are also tested against the outcomes of runs in which the call worked."""
LAST_RESORTS = (stop_repeating.remedies,)
