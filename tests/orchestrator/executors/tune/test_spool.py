import pickle

from catsweep.orchestrator.executors.tune.spool import Spool
from catsweep.trainables.events import Notice


def test_each_message_is_taken_once_and_before_the_next_is_made(tmp_path):
    reader, taken = Spool(tmp_path), []

    def messages():
        for text in "abc":
            yield Notice(text)
            taken.append(reader.take([7]))

    assert reader.take([7]) == []
    Spool(tmp_path).write(7, messages())
    assert taken == [[(7, Notice(text))] for text in "abc"]
    assert reader.take([7]) == []


def test_a_half_written_message_waits_for_its_rest(tmp_path):
    first, second = pickle.dumps(Notice("a")), pickle.dumps(Notice("β" * 20))
    for cut in range(len(second)):
        spool = Spool(tmp_path)
        (tmp_path / "0.spool").write_bytes(first + second[:cut])
        assert spool.take([0]) == [(0, Notice("a"))]
        (tmp_path / "0.spool").write_bytes(first + second)
        assert spool.take([0]) == [(0, Notice("β" * 20))]


def test_an_order_reaches_its_job_alone(tmp_path):
    for order in ("leave", "stop"):
        Spool(tmp_path).give(1, order)
        assert [Spool(tmp_path).order(number) for number in (0, 1)] == [None, order]
