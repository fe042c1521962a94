"""What a launch says, and to whom."""

import logging
import types

import pytest

from catsweep.orchestrator import launch
from catsweep.orchestrator.driver.progress import Display, Meter, Progress


@pytest.fixture
def logger(write):
    write("f.py", "def train(config): return 1 / config['seed']"), write("s.yaml", "trainable: f.py:train\nseeds: 2")
    logger, root = logging.getLogger("catsweep"), list(logging.root.handlers)
    yield logger
    logger.setLevel(logging.NOTSET)
    logger.handlers.clear()
    logging.root.handlers[:] = root


@pytest.mark.parametrize(
    ("level", "plan", "failure"), [("NOTSET", True, True), ("WARNING", False, True), ("ERROR", False, False)]
)
def test_the_loggers_level_quietens_messages_and_not_tables(logger, capsys, level, plan, failure):
    logger.setLevel(level)
    launch("s.yaml", no_ray=True)
    tables, said = capsys.readouterr()
    assert ("2 runs wanted" in said, "ZeroDivisionError" in said, bool(said)) == (plan, failure, failure)
    assert tables.startswith("### s")


def test_a_callers_handler_gets_the_messages_in_place_of_standard_error(logger, capsys):
    records, handler = [], logging.Handler()
    handler.emit = lambda record: records.append((record.levelname, record.getMessage()))
    logger.addHandler(handler), logger.setLevel("INFO")
    launch("s.yaml", no_ray=True)
    assert records[0] == ("INFO", "s (profile default): 2 runs wanted, 0 stored, 2 to train")
    assert [level for level, text in records if "failed" in text] == ["WARNING"] * 2
    assert capsys.readouterr().err == ""


def test_a_trainable_that_sets_up_logging_changes_no_message(logger, write, capsys):
    write("f.py", "import logging\nlogging.basicConfig()\ndef train(config): return 1")
    launch("s.yaml", no_ray=True)
    assert capsys.readouterr().err.startswith("s (profile default): 2 runs wanted")


def test_without_a_terminal_progress_is_a_line_a_minute(monkeypatch, capsys):
    clock = types.SimpleNamespace(now=0)
    monkeypatch.setattr("time.monotonic", lambda: clock.now)
    display, meters = Display(), {name: Meter(Progress(0, 200, "")) for name in "ab"}
    for clock.now in range(1, 150):
        for meter in meters.values():
            meter.update(Progress(clock.now, 200, f"{clock.now} runs"), clock.now)
        display.show(meters)
    assert capsys.readouterr().err.splitlines() == [
        "a: 30%, 60 runs, about 2 min 20 s left; b: 30%, 60 runs, about 2 min 20 s left",
        "a: 60%, 120 runs, about 1 min 20 s left; b: 60%, 120 runs, about 1 min 20 s left",
    ]


@pytest.mark.parametrize(
    ("name", "setting", "value"), [("catsweep", "disabled", True), ("root", "level", logging.ERROR)]
)
def test_the_other_usual_ways_to_quieten_a_logger_work(logger, monkeypatch, capsys, name, setting, value):
    monkeypatch.setattr(logging.getLogger(name), setting, value)
    logging.root.setLevel(logging.root.level)  # clears the loggers' caches
    launch("s.yaml", no_ray=True)
    assert capsys.readouterr().err == ""
