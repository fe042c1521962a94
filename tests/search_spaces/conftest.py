import pytest

from catsweep.orchestrator.lookup import find
from catsweep.orchestrator.plan.manifests import make_manifest
from catsweep.search_spaces.cluster import read_request


@pytest.fixture
def read(write):
    """Reads a sweep file, beside which lies the function f.py:train."""
    write("f.py", "def train(config): ...")

    def read(text, **options):
        write("s.yaml", text)
        sweep = read_request("s.yaml", find, **options).sweeps[0]
        make_manifest(sweep, "launch")  # which checks the tables against the runs
        return sweep

    return read
