"""The engine's side of a comparison with the plain loop."""

import io

import torch

from catsweep.trainables.engine import train_pack
from catsweep.trainables.events import Failed, Finished, Notice
from catsweep.trainables.limits import Limits

from .oracle import CPU, Outcome


class Training:
    """What `train_pack` made of some members."""

    def __init__(self, model, members, device=CPU, mode=None, **limits):
        self.events = list(train_pack(model, members, device, mode=mode, limits=Limits(keeps_weights=True, **limits)))
        failures = [event.traceback for event in self.of(Failed)]
        assert not failures, failures[0]
        self.finished = {event.run_id: event for event in self.of(Finished)}
        self.notices = [event.text for event in self.of(Notice)]
        statuses = {run_id: event.status for run_id, event in self.finished.items()}
        assert statuses == {member.run_id: "done" for member in members}

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def outcome(self, member):
        finished = self.finished[member.run_id]
        stored = torch.load(io.BytesIO(finished.weights), weights_only=True)
        tensors = {name: tensor for name, tensor in stored.items() if not name.startswith("<")}
        history = [{k: v for k, v in evaluation.metrics.items() if k != "step"} for evaluation in finished.history]
        return Outcome(tensors, history)

    def assert_packed(self):
        modes = {event.provenance["mode"] for event in self.finished.values()}
        assert all(mode.startswith("packed") for mode in modes), f"trained as {modes}, saying {self.notices}"


def assert_same(actual, expected, tolerance, what):
    actual, expected = actual.numbers(), expected.numbers()
    assert actual.keys() == expected.keys(), what
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, msg=lambda text: f"{what}: {text}")
