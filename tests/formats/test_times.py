import pytest

from lessonbook.formats.core.times import parse_time


@pytest.mark.parametrize(
    "text",
    [
        *("31/01/2025 09:00", "1/31/2025 9:00 AM", "31.01.2025 9:00", "2025/1/31 9:00", "2025年1月31日 9:00"),
        *("Fri, 31 Jan 2025 09:00:00 GMT", "31 JAN 2025 9:00 Z", "Jan 31 2025 12:00 UTC+3", "Jan 31 2025 4:00 GMT-5"),
        "Fri Jan 31 2025 10:00:00 GMT+0100 (Central European Standard Time)",
        "2025-01-31 17:00:00 +0800 CST",
    ],
)
def test_a_time_is_read_however_it_is_written(text):
    assert parse_time(text) == parse_time("2025-01-31T09:00:00Z")


@pytest.mark.parametrize(
    "text", ["01/02/2025", "Jan 31 2025 9:00 CST", "31 Jan 2025 9:00 MSK", "January 2025", "Monday 2025", "31 Jan"]
)
def test_an_unclear_time_is_not_guessed(text):
    assert parse_time(text) is None
