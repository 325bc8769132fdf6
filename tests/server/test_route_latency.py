"""The benchmark of routes keeps up with the server."""

import pytest

from benchmarks.route_latency import measure, measure_pages, require_all, table


def test_every_route_is_timed(tmp_path):
    times = measure(tmp_path / "book.db", runs=10, lessons=5, rounds=1)
    assert len(list(table(times, times))) == 2 + len(times)


def test_the_pages_are_timed_on_both_books(tmp_path):
    small, large = measure_pages(tmp_path, sizes=(10, 20), lessons=5, rounds=1)
    assert ("GET /failure", "") in small.keys() & large.keys()


def test_a_route_that_is_not_timed_is_named(server):
    with pytest.raises(SystemExit, match="POST /v1/runs/start"):
        require_all(server.app, {"GET /healthz"})
