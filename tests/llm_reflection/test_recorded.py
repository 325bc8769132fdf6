"""Replays a whole reflection with the replies that a capable model gave, having seen only the prompts.

A reply is found by what its prompt asks for. Its labels and numbers are translated to those of today's prompt, so a
change of wording or order needs no new recording.
"""

import json
import re
from pathlib import Path

from tests.llm_reflection import rentals
from tests.llm_reflection.scripts import shown

RECORDED = json.loads(Path(__file__).with_name("rentals.json").read_text())


def findings(request):
    recorded = RECORDED["findings"]
    today = {old: new for old, id in recorded["runs"].items() for new, text in shown(request).items() if id in text}
    found = [
        finding | {"evidence": [one | {"run": today[one["run"]]} for one in finding["evidence"] if one["run"] in today]}
        for finding in recorded["reply"]["findings"]
    ]
    return {"findings": [finding for finding in found if finding["evidence"]]}


def checks(request):
    recorded, today = RECORDED["checks"], re.findall(r"^# Lesson \d+\n(.*)", request.text, re.M)
    found = [(check, recorded["lessons"][check["lesson"] - 1]) for check in recorded["reply"]["checks"]]
    return {"checks": [check | {"lesson": today.index(text) + 1} for check, text in found if text in today]}


def test_a_recorded_reflection_warns_of_the_silent_mistakes_and_of_nothing_else(open_book, script):
    script.findings, script.checks = findings, checks
    for field in RECORDED.keys() - {"findings", "checks"}:
        setattr(script, field, lambda _, field=field: RECORDED[field]["reply"])
    with open_book(llm_context=200_000) as book:
        book.add_experiences(rentals.log())
        result = book.reflect()
        assert (result.metadata["llm"]["errors"], result.metadata["llm"]["coverage"]) == ([], 1)
        live = [point for point in book.lessons() if point.status == "trial"]
        assert {point.tools[0]: bool(point.check) for point in live if point.origin == "model"} == {
            "extend_rental": True,
            "return_deposit": True,
            "hand_over": False,
        }
        assert not re.search(r"R-\d|\bF\d", " ".join(point.lesson + point.check for point in live))
        assert "opening hours" in book.run("Until when can I return the hoist on Saturday?").prompt
        for tool, record, is_warned in [
            ("extend_rental", {"booked_next": True, "account": "private"}, True),
            ("extend_rental", {"booked_next": True, "account": "trade"}, False),
            ("extend_rental", {"booked_next": False, "account": "private"}, False),
            ("return_deposit", {"condition": "rusty"}, True),
            ("return_deposit", {"condition": "good"}, False),
        ]:
            run, call = book.run("Hello"), {"rental_id": "R-9000"}
            run.step("get_rental", call, call | record)
            assert bool(run.check(tool, call)) == is_warned
        assert book.reflect().metadata["llm"]["calls"] == 0
