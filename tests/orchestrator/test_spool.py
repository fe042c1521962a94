import pickle

from catsweep.orchestrator.spool import Spool
from catsweep.trainables.events import Notice


def test_each_message_is_taken_once_and_before_the_next_is_made(tmp_path):
    reader, taken = Spool(tmp_path / "spool"), []

    def messages():
        for text in "abc":
            yield Notice(text)
            taken.append(reader.take())

    assert reader.take() == []
    Spool(reader.path).write(messages())
    assert taken == [[Notice(text)] for text in "abc"]
    assert reader.take() == []


def test_a_half_written_message_waits_for_its_rest(tmp_path):
    first, second = pickle.dumps(Notice("a")), pickle.dumps(Notice("β" * 20))
    for cut in range(len(second)):
        spool = Spool(tmp_path / "spool")
        spool.path.write_bytes(first + second[:cut])
        assert spool.take() == [Notice("a")]
        spool.path.write_bytes(first + second)
        assert spool.take() == [Notice("β" * 20)]
