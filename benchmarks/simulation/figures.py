"""How the simulations print a share."""


def share(hits: int, of: int) -> str:
    rate = hits / of if of else 0.0
    return f"{hits}/{of} = {rate:.1%} ({100 * (rate * (1 - rate) / max(of, 1)) ** 0.5:.1f})"
