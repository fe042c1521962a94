import pytest

from catsweep.orchestrator.planning import find
from catsweep.search_spaces.cluster import read_request


@pytest.fixture
def read(write):
    """Reads a sweep file, beside which lies the function f.py:train."""
    write("f.py", "def train(config): ...")

    def read(text, **options):
        write("s.yaml", text)
        return read_request("s.yaml", find, **options).sweeps[0]

    return read
