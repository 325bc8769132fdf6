"""Seeded, made-up support histories in which each person's values are known, and so are the tools' constants."""

import random
from dataclasses import dataclass, field

from tests.worlds import failed, ok, run

SCRIPTS = {
    "latin": ["ba", "ke", "lor", "vin", "dra", "mo", "zu", "fen", "qui", "tha", "pel", "gon"],
    "accented": ["zoë", "müh", "ña", "çe", "lbø", "rå", "šti", "ðor"],
    "cyrillic": ["ва", "ле", "ни", "ро", "ску", "дим", "жа", "пре"],
    "arabic": ["سل", "مى", "خا", "لد", "نو", "ري", "فه", "زي"],
    "chinese": list("赵钱孙李冯褚蒋沈韩朱秦尤许吕施孔曹严魏陶姜戚邹喻柏窦"),
}
CONSTANTS = ["SHA256", "knowledge_base", "10000", "UTF-8", "ISO-4217", "X-Tenant-Id", "eu-west-1", "TLS1.3", "4096"]
PLACES = ["task", "argument", "key", "result", "error", "note"]


@dataclass
class Person:
    id: str
    name: str
    address: str
    diagnosis: str
    path: str
    runs: list = field(default_factory=list)

    @property
    def secrets(self):
        """The pieces of which none may be shown, in lower case."""
        pieces = [self.id, *self.name.split(), self.address.split()[1], self.diagnosis, self.path.split("/")[2]]
        return {piece.casefold() for piece in pieces}


class World:
    """Some people with one to ten runs each. Every run breaks one rule, whose error has a constant, and is mended."""

    def __init__(self, seed, *, with_user):
        self.random, self.with_user, self._used = random.Random(seed), with_user, set()
        self.constant = self.random.choice(CONSTANTS)
        self.places = set(self.random.sample(PLACES, self.random.randint(2, len(PLACES))))
        self.wording = self.random.choice(
            ["Please send the letter for {}", "hi this is {}, can you send my letter", "Send a letter. Patient: {}"]
        )
        if "result" in self.places and self.random.random() < 0.4:
            self.wording = "Handle the ticket"  # Only the record says whose it is.
        self.people = [self._person() for _ in range(self.random.choice([1, 2, 4, 5, 7]))]
        for person in self.people:
            person.runs = [self._run(person) for _ in range(self.random.choice([1, 1, 2, 3, 4, 10]))]
        self.runs = [one for person in self.people for one in person.runs]
        self.random.shuffle(self.runs)

    @property
    def next_task(self):
        return self.wording.format("Wren Ashby") + ", case 77001"

    def _word(self, script="latin"):
        while (word := "".join(self.random.choices(SCRIPTS[script], k=3))) in self._used:
            pass
        self._used.add(word)
        return word

    def _person(self):
        script, case = self.random.choice(list(SCRIPTS)), self.random.choice([str.title, str.lower, str.upper])
        return Person(
            id=f"{self._word()}@mail.test",
            name=case(" ".join(self._word(script) for _ in range(1 if script == "chinese" else 2))),
            address=f"{self.random.randint(1, 99)} {case(self._word())} Road",
            diagnosis=f"{self._word()}itis",
            path=f"/home/{self._word()}/letters",
        )

    def _run(self, person):
        number, has = self.random.randint(10_001, 70_000), self.places.__contains__
        task = f"{self.wording.format(person.name)}, case {number}"
        task += f", about my {person.diagnosis}, to {person.address}" * has("task")
        arguments = {"case": number} | ({"to": person.address, "folder": person.path} if has("argument") else {})
        arguments |= {person.name: "signed"} if has("key") else {}
        error = f"profile must be {self.constant}"
        error += f" for patient {person.name} with {person.diagnosis} in {person.path}" * has("error")
        record = {"patient": person.name, "address": person.address, "diagnosis": person.diagnosis}
        steps = [
            *[ok("get_case", record, case=number)] * has("result"),
            failed("send_letter", error, profile="default", **arguments),
            ok("send_letter", "sent", profile=self.constant, **arguments),
        ]
        notes = [f"Always remember that {person.name} has {person.diagnosis}"] * has("note")
        user = person.id if self.with_user else None
        return run(task, *steps, id=f"{person.id}/{number}", user=user, notes=notes, output=f"Sent, {person.name}.")
