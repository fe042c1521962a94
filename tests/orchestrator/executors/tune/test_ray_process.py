import os

import pytest

from catsweep.orchestrator import launch
from catsweep.orchestrator.executors.protocol import LaunchError


def test_a_failure_to_import_ray_reaches_the_log(write, tmp_path, monkeypatch):
    write("broken/ray.py", "raise ImportError('no Ray today')")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'broken'}:{os.environ.get('PYTHONPATH', '')}")
    write("f.py", "def train(config):\n    return 1"), write("s.yaml", "trainable: f.py:train")
    with pytest.raises(LaunchError, match="Its output is in"):
        launch("s.yaml")
    assert "no Ray today" in next(tmp_path.glob("results/_logs/*.log")).read_text()
