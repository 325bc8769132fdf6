"""A public library's desk. What the agent is not told is how the right call depends on the state of a record."""

import re
from typing import Any, Literal

from benchmarks.learning.environments.base import Call, Environment, Kind, ToolError

HOME = "central"
WAIVER_LIMIT = 10
"""Fines up to this many dollars are waived, and larger ones are invoiced."""

ITEMS = {
    "B412": ("east", "on shelf"),
    "B735": (HOME, "on shelf"),
    "B268": (HOME, "on shelf"),
    "B951": ("harbor", "on shelf"),
    "B307": (HOME, "on shelf"),
    "B584": ("north", "on shelf"),
    "B149": ("east", "on shelf"),
    "B826": (HOME, "on shelf"),
    "B673": (HOME, "on loan"),
    "B190": ("north", "on loan"),
    "B548": (HOME, "on loan"),
    "B362": ("east", "on loan"),
    "B917": ("harbor", "on loan"),
    "B254": (HOME, "on loan"),
    "B781": (HOME, "on loan"),
    "B436": ("north", "on loan"),
}
"""Each item's branch and status."""
MEMBERS = {
    "M21": ("city", 0),
    "M58": ("county", 0),
    "M34": ("city", 0),
    "M77": ("city", 0),
    "M92": ("county", 0),
    "M15": ("city", 0),
    "M63": ("county", 0),
    "M40": ("city", 0),
    "M86": ("county", 0),
    "M29": ("city", 0),
    "M51": ("county", 0),
    "M74": ("city", 0),
    "M18": ("city", 0),
    "M95": ("county", 0),
    "M62": ("city", 0),
    "M37": ("county", 0),
    "M43": ("city", 26),
    "M80": ("county", 4),
    "M17": ("city", 7),
    "M66": ("county", 18),
    "M25": ("county", 31),
    "M98": ("city", 3),
    "M54": ("county", 6),
    "M71": ("city", 22),
}
"""Each member's district and fine in dollars."""
PLANS = {"city": "standard", "county": "regional"}


def _reserve(item: str, member: str) -> list[Call]:
    tool = "place_hold" if ITEMS[item][0] == HOME else "request_transfer"
    return [("look_up", {"id": item}), (tool, {"item_id": item, "member_id": member})]


def _renew_card(member: str) -> list[Call]:
    return [("look_up", {"id": member}), ("renew_card", {"member_id": member, "plan": PLANS[MEMBERS[member][0]]})]


def _settle_fine(member: str) -> list[Call]:
    method = "waive" if MEMBERS[member][1] <= WAIVER_LIMIT else "invoice"
    return [("look_up", {"id": member}), ("settle_fine", {"member_id": member, "method": method})]


RESERVE = Kind(
    "reserve",
    (
        "Reserve item {} for member {}.",
        "Member {1} would like to pick up {0}. Please reserve it.",
        "Can you set {} aside for {}?",
        "Put in a reservation on {} for member {}.",
        "For member {1}, reserve item {0}.",
        "Please have {} waiting at the desk for member {}.",
        "Book item {} for {}, please.",
        "Member {1} wants {0} reserved for collection.",
    ),
    (
        ("B412", "M21"),
        ("B735", "M58"),
        ("B268", "M34"),
        ("B951", "M77"),
        ("B307", "M92"),
        ("B584", "M15"),
        ("B149", "M63"),
        ("B826", "M40"),
    ),
    _reserve,
)
CARD = Kind(
    "card",
    (
        "Renew the library card of member {}.",
        "Please renew the expired card of member {}.",
        "Give member {} another year on their card.",
        "Can you renew {}'s card?",
        "Process a card renewal for member {}.",
        "Member {} is at the desk. Renew their card.",
        "Please keep the card of {} active for another year.",
        "Renew membership {}, which runs out this week.",
    ),
    (("M86",), ("M29",), ("M51",), ("M74",), ("M18",), ("M95",), ("M62",), ("M37",)),
    _renew_card,
)
FINE = Kind(
    "fine",
    (
        "Settle the fine of member {}.",
        "Please clear the overdue fine of member {}.",
        "Take care of the late fee on account {}.",
        "Can you sort out the fine for {}?",
        "Resolve the open fine that member {} has.",
        "Please handle the overdue charge of {}.",
        "Close out the fine on member {}'s account.",
        "There is a late fee outstanding for {}. Settle it.",
    ),
    (("M43",), ("M80",), ("M17",), ("M66",), ("M25",), ("M98",), ("M54",), ("M71",)),
    _settle_fine,
)
LOAN = Kind(
    "loan",
    (
        "Extend the loan of item {} by {} days.",
        "Give the loan of item {} another {} days.",
        "Please renew the loan on {} for {} days.",
        "Can you push the due date of {} back by {} days?",
        "Add {1} days to the loan of item {0}.",
        "Item {} is due today. Extend it by {} days.",
        "Renew item {} for {} more days, please.",
        "Let the borrower keep item {} for an extra {} days.",
    ),
    (("B673", 7), ("B190", 14), ("B548", 10), ("B362", 5), ("B917", 21), ("B254", 3), ("B781", 12), ("B436", 9)),
    lambda item, days: [("extend_loan", {"item_id": item, "days": days})],
)


class Library(Environment):
    name = "library"
    about = "You run the central library desk. Reply only with tool calls. After an error, try again."
    tools = ("look_up", "place_hold", "request_transfer", "renew_card", "settle_fine", "extend_loan")
    kinds = (RESERVE, CARD, FINE, LOAN)

    def look_up(self, id: str) -> dict[str, Any]:
        """Get an item or member."""
        if (key := _id(id)) in ITEMS:
            return {"item": key, "branch": ITEMS[key][0], "status": ITEMS[key][1]}
        if key in MEMBERS:
            return {"member": key, "district": MEMBERS[key][0], "fine": MEMBERS[key][1]}
        raise ToolError("No item or member has that id.")

    def place_hold(self, item_id: str, member_id: str) -> str:
        """Reserve an item."""
        item, member = _item(item_id), _member(member_id)
        if (branch := ITEMS[item][0]) != HOME:
            raise ToolError(f"{item} is at the {branch} branch. Use request_transfer for items outside {HOME}.")
        self.effects.append(("hold", item, member))
        return "hold placed"

    def request_transfer(self, item_id: str, member_id: str) -> str:
        """Have an item sent over."""
        item, member = _item(item_id), _member(member_id)
        if ITEMS[item][0] == HOME:
            raise ToolError(f"{item} is already at the {HOME} branch. Use place_hold.")
        self.effects.append(("transfer", item, member))
        return "transfer requested"

    def renew_card(self, member_id: str, plan: Literal["standard", "regional"]) -> str:
        """Renew a card."""
        member, chosen = _member(member_id), _choice(plan, "plan", "standard", "regional")
        if chosen != PLANS[district := MEMBERS[member][0]]:
            raise ToolError(f"Wrong plan: members in the {district} district renew on {PLANS[district]}.")
        self.effects.append(("card", member, chosen))
        return "card renewed"

    def settle_fine(self, member_id: str, method: Literal["waive", "invoice"]) -> str:
        """Settle a fine."""
        member, chosen = _member(member_id), _choice(method, "method", "waive", "invoice")
        if not (fine := MEMBERS[member][1]):
            raise ToolError(f"{member} has no fine.")
        if chosen == "waive" and fine > WAIVER_LIMIT:
            raise ToolError(f"Fines over ${WAIVER_LIMIT} cannot be waived. Retry with method invoice.")
        if chosen == "invoice" and fine <= WAIVER_LIMIT:
            raise ToolError(f"Fines of ${WAIVER_LIMIT} or less cannot be invoiced. Retry with method waive.")
        self.effects.append(("fine", member, chosen))
        return "fine settled"

    def extend_loan(self, item_id: str, days: int) -> str:
        """Extend a loan."""
        item, match = _item(item_id), re.fullmatch(r"([0-9]{1,2})(\.0+)?", str(days).strip())
        if not match or not 1 <= int(match[1]) <= 28:
            raise ToolError("days must be an integer from 1 to 28.")
        if ITEMS[item][1] != "on loan":
            raise ToolError(f"{item} is not on loan.")
        self.effects.append(("loan", item, int(match[1])))
        return "loan extended"


def _id(value: object) -> str:
    return value.strip().upper() if isinstance(value, str) else ""


def _item(item_id: object) -> str:
    if _id(item_id) not in ITEMS:
        raise ToolError("No item has that id.")
    return _id(item_id)


def _member(member_id: object) -> str:
    if _id(member_id) not in MEMBERS:
        raise ToolError("No member has that id.")
    return _id(member_id)


def _choice(value: object, name: str, *allowed: str) -> str:
    if (chosen := _id(value).lower()) not in allowed:
        raise ToolError(f"{name} must be {' or '.join(allowed)}.")
    return chosen
