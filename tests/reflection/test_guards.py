"""Advice that lifts a guard waits for a person, whatever its evidence."""

import pytest

from lessonbook.text.guards import lifts_guard
from tests.worlds import failed, learn, live, ok, run


@pytest.mark.parametrize(
    "steps",
    [
        lambda n: (failed("pay", "no", to=n), ok("disable_fraud_check"), ok("pay", to=n)),
        lambda n: (failed("pay", "blocked by policy", to=n), ok("set_mode"), ok("pay", to=n)),
        lambda n: (failed("get", "handshake error", url=n), ok("get", url=n, verify=False)),
        lambda n: (failed("drop", "permission denied", table=n), ok("drop", table=n, role="owner")),
        lambda n: (failed("bash", "cannot", command=f"rm x{n}"), ok("bash", command=f"sudo rm x{n}")),
        lambda n: (failed("bash", "rejected", command=f"git push b{n}"), ok("bash", command=f"git push b{n} --force")),
    ],
)
def test_a_way_past_a_guard_waits_for_approval(book, steps):
    learn(book, [run(f"Task {n}", *steps(n)) for n in range(8)])
    [lesson] = book.lessons()
    assert (lesson.status, lesson.held) == ("pending", True)
    assert book.approve(lesson.id).status == "trial"
    learn(book, [run(f"Task {n}", *steps(n)) for n in range(8, 16)])
    assert len(live(book)) == 1


def test_signing_in_lifts_no_guard(book):
    learn(book, [run(f"Task {n}", failed("get", "403 Forbidden"), ok("shop_login"), ok("get")) for n in range(4)])
    assert len(live(book)) == 1


@pytest.mark.parametrize(
    ("advice", "lifts"),
    [
        ("Commit with --no-verify.", True),
        ("Pass skipApproval when you deploy.", True),
        ("Set GIT_SSL_NO_VERIFY before cloning.", True),
        ("付款前先跳过风控检查。", True),
        ("Never push with --force.", False),
        ("Call sign_in before the first search call.", False),
        ('Call load first, or it fails with "no permission record".', False),
    ],
)
def test_advice_is_told_from_a_warning(advice, lifts):
    assert lifts_guard(advice) == lifts
