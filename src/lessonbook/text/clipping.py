"""Shortens text to a given length."""

GAP = "…"


def clip(text: str, length: int, *, tail: int = 0, whole_words: bool = False, gap: str = GAP) -> str:
    """At most `length` characters: the start of the text, `gap`, and its last `tail` characters.

    With `whole_words`, the start ends at a space if one is near.
    """
    if len(text) <= length:
        return text
    head = text[: max(0, length - tail - len(gap))]
    if whole_words:
        space = text.rfind(" ", len(head) * 3 // 4, len(head) + 1)
        head = (head if space < 0 else text[:space]).rstrip(f"{GAP} ")
    return f"{head}{gap}{text[len(text) - tail :]}"


def on_one_line(text: str) -> str:
    return " ".join(text.split())
