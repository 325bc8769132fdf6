"""Searching and showing runs in the terminal."""

from lessonbook import LearningPoint, Lessonbook


def test_a_search_counts_its_matches_and_a_run_shows_its_warning(cli, tmp_path):
    with Lessonbook(db := str(tmp_path / "own.db"), embedder=None, background=False) as book:
        book.add_lesson(LearningPoint(lesson="Refund at most 100.", tools=["refund"], check="args.amount > 100"))
        for id in ("first", "second", "third"):
            with book.run("A broken parcel", id=id) as run:
                run.check("refund", {"amount": 250})
    assert "Matching runs: 3." in cli("runs", "--search", "parcel", "--limit", "1", "--db", db).err
    assert 'warned refund {"amount":250}' in " ".join(cli("show", "first", "--db", db).out.replace(": ", ":").split())
