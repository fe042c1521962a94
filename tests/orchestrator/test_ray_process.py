import os

import pytest

from catsweep.analysis import load
from catsweep.orchestrator import launch, ray_process
from catsweep.orchestrator.messages import LaunchError


def test_a_head_start_that_is_not_needed_leaves_nothing():
    with ray_process.head_start():
        [early] = ray_process._waiting
    assert early.process.poll() is not None and not early.scratch.exists()


def test_a_failure_to_import_ray_reaches_the_log(write, tmp_path, monkeypatch):
    write("broken/ray.py", "raise ImportError('no Ray today')")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'broken'}:{os.environ.get('PYTHONPATH', '')}")
    write("f.py", "def train(config):\n    return 1"), write("s.yaml", "trainable: f.py:train")
    with pytest.raises(LaunchError, match="last words"):
        launch("s.yaml")
    assert "no Ray today" in next(tmp_path.glob("results/_logs/*")).read_text()


@pytest.mark.ray
def test_a_launch_takes_the_head_start_and_passes_on_variables_set_since(write, monkeypatch):
    write("f.py", "import os\ndef train(config):\n    return int(os.environ['LATE'])")
    write("s.yaml", "trainable: f.py:train\nseeds: 1")
    with ray_process.head_start():
        [early] = ray_process._waiting
        monkeypatch.setenv("LATE", "7")
        launch("s.yaml")
        assert early.process.returncode == 0
    assert load("results", "s")["metrics_value"].tolist() == [7]
