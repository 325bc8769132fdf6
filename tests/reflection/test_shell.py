"""What counting learns from the failures of a shell."""

import random
from functools import partial

import pytest

from lessonbook import Lessonbook, Step, delivery
from lessonbook.cross_validation import cross_validate
from tests.worlds import failed, live, ok, prompt_for, run

PARTS = ["auth", "billing", "cart", "search", "export", "email"]
NO_PYTEST = "Exit code 127\nbash: pytest: command not found"
CRASHED_TEST = "E   TypeError: bad operand\n1 failed"
EDIT = ok("Edit", file_path="src/a.py", old_string="a", new_string="b")


def sh(command, error=None, result="ok"):
    return failed("Bash", error, command=command) if error else ok("Bash", result, command=command)


def sessions(steps_for, parts=PARTS, repository=None, **fields):
    context = {"repository": repository} if repository else {}
    return [
        run(f"Fix {part} in {repository or 'the app'}", *steps_for(part), **{"context": context} | fields)
        for part in parts
    ]


def taught(book, *logs):
    book.add_experiences([one for log in logs for one in log])
    book.reflect()
    return [point.lesson for point in live(book)]


def uses_bin_test(part):
    return sh(f"pytest tests/{part}.py", NO_PYTEST), sh("ls bin"), sh(f"bin/test tests/{part}.py")


def uses_pytest(part):
    return (sh(f"pytest tests/{part}.py"),)


@pytest.mark.parametrize(
    ("old", "error", "between", "new", "advice"),
    [
        ("pytest {}", NO_PYTEST, [], "source env/bin/activate && pytest {}", "Run `source env/bin/activate` first"),
        ("pytest {}", NO_PYTEST, ["cat Makefile"], "make test", "Use `make test` instead"),
        ("pytest {}", NO_PYTEST, [], "python manage.py test {}", "Use `python manage.py test` instead"),
        ("pytest {}", NO_PYTEST, [], "cd tests && python runtests.py {}", "Use `cd tests && python runtests.py` in"),
        ("python {}.py", "python: command not found", [], "python3 {}.py", "Use `python3` instead"),
        ("rg {} src", "sh: 1: rg: not found", [], "grep -r {} src", "Use `grep` instead"),
        ("grep {} src", "Search with rg here", [], "rg {} src", "Use `rg` instead"),
        ("npm install {}", "cannot resolve", [], "npm install {} --legacy-peer-deps", "with `--legacy-peer-deps`"),
        ("npm test", "Error: the client is stale", ["ls", "make generate"], "npm test", "Run `make generate` first"),
        ("npm test", "npm error Missing script: test", [], "cd web && npm test", "Run `cd web` first"),
        ("go test ./{}", "error: cgo needs gcc", [], "CGO_ENABLED=0 go test ./{}", "Set `CGO_ENABLED=0`"),
        ("pytest {}", "KeyError: 'APP_ENV'", ["export APP_ENV=test"], "pytest {}", "Set `APP_ENV=test`"),
        ("pytest {}", "KeyError: 'APP_KEY'", [], "APP_KEY={} pytest {}", "Set `APP_KEY=…`"),
        ("sudo make {}", "sudo: command not found", [], "make {}", "`sudo` is not installed. Do not use it"),
        (
            "git commit -m 'mend {}'",
            "error: the subject must start with a ticket",
            [],
            "git commit -m 'T-1 {}'",
            '`git commit` has this rule: "the subject must start with a ticket"',
        ),
    ],
)
def test_what_mends_a_command_is_a_standing_lesson(book, old, error, between, new, advice):
    def steps(part):
        return sh(old.format(part), error), *map(sh, between), sh(new.format(part, part))

    [lesson] = taught(book, sessions(steps, [f"{part}_x" for part in PARTS]))
    assert advice in lesson
    assert lesson in prompt_for(book, "Write a poem")


@pytest.mark.parametrize(
    "steps",
    [
        lambda part: (sh("pytest", "1 failed, 3 passed"), sh("git stash"), sh("pytest")),
        lambda part: (sh("pytest", "NameError: name 'x' is not defined"), EDIT, sh("ruff format"), sh("pytest -x")),
        lambda part: (sh(f"git commit {part}", "error: nothing is staged"), sh(f"git add {part}")),
        lambda part: (sh(f"cat {part}", f"cat: {part}: No such file or directory"), sh(f"ls {part}")),
        lambda part: (sh("make", "error: no compiler"), sh("make clean"), sh("make", "error: no compiler")),
        lambda part: (sh("Thanks a lot", "bash: Thanks: command not found"),),
        lambda part: (sh("pytest", CRASHED_TEST), sh("git stash"), sh("pytest")),
        lambda part: (sh("pytest", CRASHED_TEST), sh("pytest --tb=no", "1 failed")),
        lambda part: (sh("make", "error: no compiler"), sh("make -k | cat", result="error: no compiler\ndone")),
        lambda part: (sh("make", "error: no compiler"), sh("open Makefile"), sh(f"edit {part}"), sh("make")),
    ],
    ids=[
        "a failing test",
        "an edit",
        "another job",
        "another look",
        "in vain",
        "prose",
        "undone",
        "unsaid",
        "ignored",
        "unknown",
    ],
)
def test_what_only_follows_an_error_is_no_lesson(book, steps):
    taught(book, sessions(steps))
    assert book.lessons() == []


def test_a_program_that_runs_no_test_does_not_do_the_job(book):
    def steps(part):
        return sh(f"pytest {part}.py", NO_PYTEST), sh(f"python {part}.py", result="")

    assert taught(book, sessions(steps)) == ["`pytest` is not installed. Do not use it."]


def test_a_passing_fault_is_not_credited_to_a_flag(book):
    def steps(part):
        return sh("npm ci", "npm error socket hang up"), sh("npm ci" + " --verbose" * (part < "f"))

    assert not any("--verbose" in lesson for lesson in taught(book, sessions(steps, [*PARTS, "zip", "web"])))


@pytest.mark.parametrize("seed", range(5))
def test_habits_after_errors_at_random_are_no_lesson(book, seed):
    chance = random.Random(seed)
    programs = ["pytest tests", "npm run build", "make lint", "cargo check"]

    def steps(part):
        for program in chance.choices(programs, k=4):
            while chance.random() < 0.3:
                yield sh(program, chance.choice(["TypeError: bad operand", "error: cannot parse", "KeyError: 'a'"]))
                yield from chance.sample(
                    [EDIT, sh("ruff format"), sh("git add ."), sh("cat a.py")], chance.randint(1, 3)
                )
            yield sh(program + chance.choice(["", "", " -v"]))

    assert taught(book, sessions(steps, range(60))) == []


def test_a_function_that_mends_the_agents_own_script(book):
    def script(body):
        return sh(f"cat > try.py <<EOF\nimport shop\n{body}\nEOF")

    def no_table(part):
        error = f"Traceback (most recent call last):\nshop.db.OperationalError: no such table: {part}"
        return script("shop.find()"), sh("python try.py", error), script("shop.make_tables()"), sh("python try.py")

    def typo(part):
        return script("prnt()"), sh("python try.py", "NameError: no prnt"), script(f"{part}.go()"), sh("python try.py")

    [lesson] = taught(book, sessions(no_table), sessions(typo, [f"{part}s" for part in PARTS]))
    assert lesson.endswith("call `shop.make_tables(…)` in the script.")


def test_a_mend_that_discards_work_waits_for_a_person(book):
    def steps(part):
        return sh("git pull", "error: local changes would be lost"), sh("git reset --hard"), sh("git pull")

    assert taught(book, sessions(steps)) == []
    assert [point.held for point in book.lessons()] == [True]


def test_a_rare_failure_has_a_hint_and_no_place_in_prompts(book):
    def slow(part):
        return sh(f"pytest {part}.py", "The command timed out"), sh(f"pytest {part}.py -k {part}_total")

    logs = zip(sessions(slow), *(sessions(uses_pytest, [f"{part}{n}" for part in PARTS]) for n in "abc"), strict=True)
    [lesson] = taught(book, *logs)
    assert lesson == 'If `pytest` fails with "The command timed out", run it with `-k …`.'
    assert prompt_for(book, "Fix auth in the app") == ""
    assert lesson in book.run("x").step("Bash", {"command": "pytest"}, error="The command timed out")


class TestRepositories:
    @pytest.fixture
    def logs(self):
        return sessions(uses_bin_test, repository="acme/shop"), sessions(uses_pytest, repository="acme/blog")

    def test_a_fact_reaches_the_repository_where_it_holds(self, book, logs):
        [lesson] = taught(book, *logs)
        assert lesson == "In acme/shop, `pytest` is not installed. Use `bin/test` instead."
        assert lesson in prompt_for(book, "run the tests", context={"repository": "acme/shop"})
        assert lesson in prompt_for(book, "Run the tests of shop.")
        assert prompt_for(book, "Fix auth in acme/shop", context={"repository": "acme/blog"}) == ""
        assert prompt_for(book, "run the tests") == ""

    def test_its_check_warns_there_of_the_failing_command_alone(self, book, logs):
        taught(book, *logs)

        def warning(command, repository="acme/shop"):
            return book.run("x", context={"repository": repository}).check("Bash", {"command": command})

        assert "bin/test" in warning("cd src && timeout 60 pytest -q | tail")
        assert warning("pytest", "acme/blog") == warning("bin/test") == warning("grep pytest setup.py") == ""

    @pytest.mark.parametrize(
        "step",
        [
            sh("python -m pytest", "Exit code 1\n/usr/bin/python: No module named pytest"),
            sh("pytest 2>&1 | tail", result="zsh: command not found: pytest"),
        ],
    )
    def test_a_hint_fires_whichever_command_raised_the_error(self, book, logs, step):
        taught(book, *logs)

        def hint(repository):
            return delivery.for_failure(book.backend, "default", step, unit="u", context={"repository": repository})

        assert "bin/test" in hint("acme/shop").prompt
        assert hint("acme/blog").prompt == ""

    def test_a_second_repository_limits_a_lesson_that_was_for_all(self, book, logs):
        assert taught(book, logs[0]) == ["`pytest` is not installed. Use `bin/test` instead."]
        taught(book, logs[1][:1])
        assert [point.repositories for point in live(book)] == [["acme/shop"]]

    def test_the_backtest_counts_the_runs_that_were_shown_it_in_vain(self, logs):
        open_book = partial(Lessonbook, ":memory:", embedder=None, background=False)
        [found] = cross_validate([one for log in logs for one in log], open_book, folds=6).lessons
        counts = found.held_out
        assert (counts.reached, counts.needed, counts.shown_in_vain, counts.spared) == (6, 6, 0, 6)


def test_a_lesson_goes_when_the_program_is_there(book):
    taught(book, sessions(uses_bin_test))
    assert taught(book, sessions(uses_pytest, ["a", "b", "c", "d"])) == []


def test_a_lesson_stays_while_it_is_followed(book):
    before = taught(book, sessions(uses_bin_test))
    assert taught(book, sessions(lambda part: [sh(f"bin/test {part}")], range(20))) == before


def test_a_lesson_goes_when_its_advice_fails(book):
    taught(book, sessions(uses_bin_test))
    gone = sessions(lambda part: [sh("bin/test", "bash: bin/test: No such file or directory")], "abcd")
    assert not any("bin/test" in lesson for lesson in taught(book, gone))


@pytest.mark.parametrize("context", [{}, {"cwd": "/home/wren/shop"}, {"repository": "acme/shop"}])
class TestOneDeveloper:
    def test_commands_and_errors_are_quoted(self, book, context):
        def steps(part):
            return sh("npm test", "Error: the client is stale"), sh("make generate"), sh("npm test")

        assert taught(book, sessions(steps, user="wren", context=context)) == [
            '`npm test` fails with "the client is stale". Run `make generate` first.'
        ]

    def test_their_name_and_what_they_typed_are_not(self, book, context):
        def session(part):
            error = "psql: error: role wren has no access to ledger oakfield"
            steps = sh("psql oakfield", error), sh("source /home/wren/env"), sh("DB=oakfield psql oakfield")
            return run(f"Check {part} for oakfield", *steps, user="wren", context=context)

        book.add_experiences(map(session, PARTS))
        said = book.reflect().evaluation.model_dump_json() + " ".join(point.lesson for point in book.lessons())
        assert "has no access" in said
        assert "wren" not in said
        assert "oakfield" not in said


def test_a_failure_has_the_tokens_and_money_of_its_calls(book):
    step = Step(tool="Bash", arguments={"command": "pytest"}, error=NO_PYTEST, tokens=1000, cost=0.25)
    book.add_experiences(sessions(lambda part: [step, sh("ls").model_copy(update={"tokens": 7})]))
    result = book.reflect()
    [row] = result.evaluation.details["failures"]
    assert (row["tokens"], row["dollars"]) == (6000, 1.5)
    assert any("6,000 tokens and $1.50" in insight.description for insight in result.insights)
