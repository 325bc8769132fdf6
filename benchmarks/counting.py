"""What counting learns from real logs, and how seldom it learns from noise.

python -m benchmarks.counting [DATA_FOLDER]
"""

import random
import re
import sys
from pathlib import Path

from lessonbook import Experience, Lessonbook, Step
from lessonbook.cross_validation import cross_validate
from lessonbook.formats import read_logs


def learned_from(runs, **options):
    book = Lessonbook(":memory:", background=False, holdout=0, **options)
    book.add_experiences(runs)
    book.reflect()
    return book


def held_out(runs, **options):
    """What `lessonbook backtest` prints."""
    return cross_validate(runs, lambda: Lessonbook(":memory:", background=False, **options))


CUSTOMER = re.compile(
    r'"(?:first_name|last_name|full_name|email|user_id|customer_id|reservation_id|order_id|phone_number)": ?"([^"]+)"'
)


def leaks(runs):
    """The customers' values that appear in any prompt or example, and the number of values looked for."""
    values = {value for run in runs for step in run.steps for value in CUSTOMER.findall(str(step.result))}
    with learned_from(runs) as book:
        for point in book.lessons():
            book.approve(point.id)
        briefed = [book.run(run.task) for run in runs]
        text = " ".join({run.prompt + str(run.examples) for run in briefed})
    return [value for value in values if re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text)], len(values)


def noise(seed):
    """A simulation: a fifth of all calls fail, whatever the agent did. Agents differ in what they do next."""
    chance = random.Random(seed)
    habit, size = chance.choice(["goes on", "thinks", "changes the call"]), chance.choice([30, 100, 300])

    def call(tool):
        arguments = {"n": chance.randrange(1000), "mode": chance.choice("xy")}
        error = chance.choice(["internal error", "not found", "bad input"]) if chance.random() < 0.2 else None
        return Step(tool=tool, arguments=arguments, result=None if error else "ok", error=error)

    runs = []
    for number in range(size):
        steps = []
        for tool in chance.choices("abcde", k=6):
            steps.append(call(tool))
            while steps[-1].error and habit != "goes on":
                steps += [Step(tool="think", result="ok")] * (habit == "thinks") + [call(tool)]
        runs.append(Experience(input=f"Task {number}", steps=steps, success=chance.random() < 0.7))
    return runs


def with_random_errors(runs, seed):
    """Real calls and records, with errors that have no cause but name an argument and repeat its value."""
    chance = random.Random(seed)
    rate = chance.choice([0.03, 0.08, 0.15])

    def dealt(step):
        if chance.random() > rate or not isinstance(step.arguments, dict) or not step.arguments:
            return step
        name = chance.choice([next(iter(step.arguments)), chance.choice(list(step.arguments))])
        error = chance.choice(["internal error", f"invalid {name}", f"{name} {step.arguments[name]!s:.30} not found"])
        return Step(tool=step.tool, arguments=step.arguments, error=error)

    return [run.model_copy(update={"steps": [dealt(step) for step in run.steps if not step.error]}) for run in runs]


def with_live_lesson(logs):
    count = 0
    for runs in logs:
        with learned_from(runs, embedder=None) as book:
            count += any(point.status == "trial" for point in book.lessons())
    return count


def main(data):
    logs = {
        path.name.split(".")[0]: [item for item in read_logs([path]) if isinstance(item, Experience)]
        for path in sorted((data / "runs").iterdir())
    }
    for name, runs in logs.items():
        with learned_from(runs) as book:
            print(f"\n{name}")
            for point in book.lessons():
                print(f"  {point.status:8} {point.groups:4}  {point.lesson}")
    print("\n| On tasks left out | Failed calls warned of | Working calls warned of | Runs given their lesson |")
    for name, runs in (logs | {"both airline logs": logs["tau2-airline"] + logs["tau-airline"]}).items():
        total = held_out(runs).total
        pairs = (total.caught, total.failed_calls), (total.bothered, total.working_calls), (total.reached, total.needed)
        print(
            f"| {name} | {' | '.join(f'{some:,} of {every:,} ({some / (every or 1):.1%})' for some, every in pairs)} |"
        )
    for name in (name for name in logs if name.startswith("tau")):
        found, values = leaks(logs[name])
        print(f"Customers' values from {name} in prompts or examples: {len(found)} of {values}")
    print(
        f"Simulated logs of random errors with a live lesson: {with_live_lesson(map(noise, range(1000, 1300)))} of 300"
    )
    real = (with_random_errors(logs[name], seed) for name in ("tau2-airline", "tau2-retail") for seed in range(50))
    print(f"Real logs with their errors dealt at random, with a live lesson: {with_live_lesson(real)} of 100")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data"))
