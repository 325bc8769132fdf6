import pytest

from tests.trials.books import open_book


@pytest.fixture
def book():
    """A book with the default trials."""
    with open_book() as book:
        yield book
        assert book.faults == {}
