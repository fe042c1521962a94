"""A storage that goes away under a launch, while a run trains."""

from pathlib import Path

import pytest
from commands import running

from catsweep.analysis import load
from catsweep.analysis.status import make_status

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def sweep(write):
    write("f.py", "import time\ndef train(config):\n    time.sleep(3600 * (config['seed'] >= 2))\n    return 1")
    write("s.yaml", "trainable: f.py:train\nseeds: 16")


def test_a_storage_that_goes_away_ends_the_launch_and_is_not_made_anew():
    with running("launch", "s.yaml", "--no-ray") as process:
        process.until(
            lambda: any(Path("results").glob("_records/*.parquet")) and "2 done" in make_status("results").text
        )
        Path("results").rename("unmounted")
        assert process.wait() == 1
    assert "results is gone" in process.said() and "Traceback" not in process.said()
    assert not Path("results").exists()
    assert load("unmounted", "s")["status"].tolist() == ["done"] * 2 + ["pending"] * 14
