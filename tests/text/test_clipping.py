from hypothesis import given
from hypothesis import strategies as st

from lessonbook.text.clipping import clip
from lessonbook.text.sentences import AFTER_COLON, first_sentence, split_sentences

texts = st.text("ab .!:\n订。", max_size=120)


@given(texts, st.integers(4, 60), st.booleans(), st.booleans())
def test_clipped_text_fits_and_is_made_of_the_ends_of_the_text(text, length, with_tail, whole_words):
    clipped = clip(text, length, tail=length // 3 * with_tail, whole_words=whole_words)
    head, gap, tail = clipped.partition("…")
    assert len(clipped) <= length
    assert bool(gap) == (len(text) > length)
    assert text.startswith(head) and text.endswith(tail)


@given(texts)
def test_splitting_sentences_loses_only_spaces(text):
    assert "".join("".join(split_sentences(text, AFTER_COLON)).split()) == "".join(text.split())


def test_sentences_end_in_english_and_in_chinese():
    assert split_sentences("Pay 1.50 now. Done!\n好。再见") == ["Pay 1.50 now.", "Done!", "好。", "再见"]
    assert first_sentence("npm ERR! code E404; see the log") == "npm ERR! code E404"
