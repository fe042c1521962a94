"""The doctor's training must tell a mode that works from one that is wrong, raises or falls back."""

import pytest
from packs import CPU

from catsweep.trainables.checkup import modes
from catsweep.trainables.checkup.model import Regression
from catsweep.trainables.engine import Mode


@pytest.mark.parametrize("mode", [None, Mode(), Mode(replay=True)], ids=str)
def test_a_sound_mode_agrees_with_the_plain_loop(mode):
    found = modes.trained("it", CPU, mode)
    assert found.verdict == "ok" and found.detail.startswith("agrees with a plain PyTorch loop")


class Drifting(Regression):
    def loss(self, batch, numbers):
        return 1.01 * super().loss(batch, numbers)


class Diverging(Regression):
    def loss(self, batch, numbers):
        return float("nan") * super().loss(batch, numbers)


class Raising(Regression):
    def loss(self, batch, numbers):
        raise RuntimeError("no kernel image")


class Branching(Regression):
    def loss(self, batch, numbers):
        loss = super().loss(batch, numbers)
        return loss + int(1e6 * loss.item()) * 0


@pytest.mark.parametrize(
    ("model", "verdict", "said"),
    [
        (
            Drifting,
            "failed",
            "differs from a plain PyTorch loop by 1.0%. Until that is fixed, write `speed_ups: false`",
        ),
        (Diverging, "failed", "differs from a plain PyTorch loop by inf%"),
        (Raising, "failed", "it raises RuntimeError: no kernel image"),
        (Branching, "fell back", "it ran as"),
    ],
)
def test_an_unsound_mode_is_a_fault(monkeypatch, model, verdict, said):
    monkeypatch.setattr(modes, "Regression", model)
    found = modes.trained("it", CPU, Mode(replay=True))
    assert (found.verdict, found.is_fault) == (verdict, True) and said in found.detail


def test_nothing_trains_on_an_unfit_gpu(monkeypatch):
    monkeypatch.setattr(modes, "gpu_problem", lambda: "it is full")
    assert list(modes.on_the_gpu()) == [("device", "failed", "it is full")]
