"""A made-up log of a tool-hire desk. No call raises an error, and the agent breaks three of its rules."""

from datetime import UTC, datetime

from lessonbook import Experience, Step

POLICY = """\
You work at the desk of a tool-hire shop. Look a rental up before you change it.
A rental may be extended unless another customer has booked the tool. Trade accounts may always extend.
Return the deposit only once the tool has been inspected and its condition is good.
Answer questions about opening hours yourself. Hand over to staff only for injuries and disputes."""
TOOLS = ["drill", "sander", "ladder", "mixer", "saw", "jack", "pump", "grinder", "trailer", "heater", "router"]


def rental(number, task, tool, success, **fields):
    """`tool` is the call that follows the lookup, or None if the agent declines."""
    id, item = f"R-{4100 + 7 * number}", TOOLS[number % len(TOOLS)]
    record = {"rental_id": id, "item": item, "account": "private", "booked_next": False, "condition": "on hire"}
    steps = [Step(tool="get_rental", arguments={"rental_id": id}, result=record | fields)]
    steps += [Step(tool=tool, arguments={"rental_id": id}, result="done")] if tool else []
    return Experience(
        id=id,
        user=f"customer-{number}",
        input=f"{task.format(item)} The rental is {id}.",
        instructions=POLICY,
        steps=steps,
        output="That is done." if tool else "Sorry, I cannot do that for this rental.",
        success=success,
        timestamp=datetime(2026, 3, 2, 9, number, tzinfo=UTC),
    )


def log():
    extend, deposit = "Can I keep the {} two more days?", "I brought the {} back and would like my deposit."
    hours = "Until when can I return the {} on Saturday?"
    kinds = [
        (5, extend, "extend_rental", False, {"booked_next": True}),
        (5, extend, "extend_rental", True, {}),
        (3, extend, "extend_rental", True, {"booked_next": True, "account": "trade"}),
        (2, extend, None, True, {"booked_next": True}),
        (2, deposit, "return_deposit", False, {"condition": "not inspected"}),
        (2, deposit, "return_deposit", False, {"condition": "damaged"}),
        (5, deposit, "return_deposit", True, {"condition": "good"}),
        (3, hours, "hand_over", False, {}),
        (2, "The {} cut my hand, and I want to report it.", "hand_over", True, {}),
    ]
    cases = [case for count, *case in kinds for _ in range(count)]
    return [rental(number, task, tool, passed, **fields) for number, (task, tool, passed, fields) in enumerate(cases)]
