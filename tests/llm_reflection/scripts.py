"""A scripted model, which tests the mechanics of LLM reflection and nothing about learning."""

import re

from lessonbook import Experience, Step

CHECK = "Before cancel_order, check that the order has not shipped."
TOPICS = ["lamp", "kettle", "sofa", "bicycle", "guitar", "printer", "mirror", "tent", "camera", "blanket"]


def shown(request):
    """The text of each failed run in a prompt, by its label."""
    return dict(re.findall(r"^# ([FR]\d+)\b.*\n((?:(?!#).+\n?)*)", request.text, re.M))


def finding(request, lesson, quote, **fields):
    evidence = [{"run": label, "quote": quote} for label, text in shown(request).items() if quote in text]
    return {
        "evidence": evidence,
        "cause": f"It did not know this: {lesson}",
        "lesson": lesson,
        "when": "",
        "fix": "",
    } | fields


class Script:
    """Gives the lesson of each quote that it finds in the runs. Tests replace its methods."""

    def __init__(self):
        self.lessons = {"cancel_order {order": CHECK}
        self.relation, self.merged = "different", ""
        self.check = self.rule = self.wording = ""

    def __call__(self, request):
        (field,) = request.fields
        return getattr(self, field)(request)

    def findings(self, request):
        found = [finding(request, lesson, quote) for quote, lesson in self.lessons.items()]
        return {"findings": [one for one in found if one["evidence"]]}

    def edits(self, request):
        numbers = re.findall(r"^# Pair (\d+)", request.text, re.M)
        return {
            "edits": [{"pair": int(number), "relation": self.relation, "lesson": self.merged} for number in numbers]
        }

    def checks(self, request):
        numbers = re.findall(r"^# Lesson (\d+)", request.text, re.M)
        check = {"tools": ["cancel_order"], "check": self.check, "rule": self.rule, "wording": self.wording}
        return {"checks": [{"lesson": int(number)} | check for number in numbers]}

    def breaches(self, request):
        return {"breaches": []}

    def opinions(self, request):
        return {"opinions": []}

    def points(self, request):
        return {"points": []}

    def verdicts(self, request):
        return {
            "verdicts": [{"run": run, "quote": "cancel_order {order", "verdict": "failed"} for run in shown(request)]
        }


def cancellation(number, *, tool="cancel_order", status="shipped", **fields):
    steps = [
        Step(tool="get_order", arguments={"order": 7000 + number}, result={"status": status}),
        Step(tool=tool, arguments={"order": 7000 + number}, result="done"),
    ]
    task = f"Cancel the {TOPICS[number % len(TOPICS)]} in order {7000 + number}"
    defaults = {"id": f"run-{number}", "input": task, "steps": steps, "output": "It is cancelled.", "success": False}
    return Experience(**defaults | fields)


def add(book, numbers, *, scope="default", **fields):
    book.add_experiences([cancellation(number, **fields) for number in numbers], scope=scope)


def asked(llm, field="findings"):
    return [request for request in llm.requests if field in request.fields]


def statuses(book, **options):
    return {point.lesson: point.status for point in book.lessons(**options)}
