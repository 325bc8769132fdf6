from tests.worlds import refunds

CHECK = '!called("load_order")'


def test_a_log_is_replayed_on_tasks_left_out_and_nothing_is_stored(cli, log, folder):
    total = cli("backtest", log, "--json").json["total"]
    assert [total[name] for name in ("caught", "failed_calls", "bothered", "reached", "needed")] == [8, 8, 0, 8, 8]
    out = cli("backtest", log).out
    assert "8 of 8" in out
    assert "Call load_order" in out
    assert [path.name for path in folder.iterdir()] == [log]


def test_no_run_is_replayed_with_a_lesson_that_its_own_group_taught(cli, write_log):
    runs = refunds(4)
    runs[3].steps.pop(0)
    found = cli("backtest", write_log(runs), "--json").json
    assert (len(found["lessons"]), found["total"]["caught"], found["total"]["failed_calls"]) == (1, 0, 3)


def test_too_few_tasks_are_refused(cli, write_log):
    assert "at least 4 different tasks" in cli("backtest", write_log(refunds(9, group="one")), code=2).err


def test_a_check_is_tried_on_a_log_then_added_and_tried_on_the_book(cli, log):
    assert cli("backtest", log, "--check", CHECK, "--tool", "refund", "--json").json["caught"] == 8
    cli("import", log)
    point = cli("add", "Load first.", "--tool", "refund", "--check", CHECK, "--json").json
    assert "8 of 8" in cli("backtest", "--lesson", point["id"]).out
    assert CHECK in cli("show", point["id"]).out
    assert cli("edit", point["id"], "--check", "", "--json").json["check"] == ""


def test_a_bad_check_is_refused_with_its_place(cli, log):
    for command in (["backtest", log], ["add", "Load first."]):
        assert "column 2: there is no function calld" in cli(*command, "--check", '!calld("x")', code=2).err
