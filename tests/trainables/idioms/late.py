"""Models that change their ways after the steps that a launch checks, or between epochs. An epoch has seven steps."""

import copy
import functools
import weakref
from collections import deque

import numpy as np
import torch
from torch import nn
from torch.ao import quantization
from torch.nn import functional as F
from torch.nn.utils import prune

from catsweep.trainables import Data, Packable

from .base import labelled

BATCH_SIZE = 8


class Small(Packable):
    packs = checkpoints = True

    def __init__(self, config):
        super().__init__(config)
        self.first, self.last, self.calls = nn.Linear(3, 8), nn.Linear(8, 1), 0
        self.register_buffer("count", torch.tensor(0))
        self.setup()

    def setup(self):
        pass

    @staticmethod
    def data(config, device):
        return Data(labelled(torch.randn(6 * BATCH_SIZE + 4, 3)), labelled(torch.randn(16, 3)))

    def forward(self, x):
        return self.last(self.first(x).tanh())

    def error(self, batch):
        return F.mse_loss(self(batch["x"]), batch["y"])

    def is_late(self):
        self.calls += 1
        return self.calls > 9

    def loss(self, batch, numbers):
        return self.error(batch)

    def evaluate(self, data, config):
        return {"error": self.error(data.held_out)}


class _Adapted(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.down, self.up = nn.Parameter(torch.randn(2, inputs)), nn.Parameter(torch.zeros(outputs, 2))
        self.weight.requires_grad_(False)

    def train(self, mode=True):
        if mode != self.training:
            self.weight.data += (-1 if mode else 1) * self.up.data @ self.down.data
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + x @ self.down.T @ self.up.T if self.training else super().forward(x)


class MergesAnAdapterInEvalMode(Small):
    def setup(self):
        self.first = _Adapted(3, 8)


class CountsEpochsInTrainMode(Small):
    def train(self, mode=True):
        self.count += mode
        return super().train(mode)

    def loss(self, batch, numbers):
        return self.error(batch) * (3 if self.count > 3 else 1)


class DrawsInTrainMode(Small):
    def train(self, mode=True):
        self.count += torch.randint(3, (), device=self.count.device) if mode else 0
        return super().train(mode)

    def loss(self, batch, numbers):
        return self.error(batch) * (1 + self.count)


class PadsTheShortBatchFromTheOneBefore(Small):
    def loss(self, batch, numbers):
        if len(batch["x"]) < BATCH_SIZE:
            batch = {name: torch.cat([batch[name], self.before[name]])[:BATCH_SIZE] for name in batch}
        self.before = batch
        return self.error(batch)


class CountsEpochsByTheShortBatch(Small):
    def loss(self, batch, numbers):
        if len(batch["x"]) < BATCH_SIZE:
            self.count += 1
            return self.error(batch)
        return self.error(batch) * (3 if self.count > 2 else 1)


class PutsACounterInAList(Small):
    def loss(self, batch, numbers):
        self.count += 1
        return self.error(batch) * torch.tensor([1.0, (self.count > 15).float()]).sum()


class PutsACounterInAFloatTensor(Small):
    def loss(self, batch, numbers):
        self.count += 1
        return self.error(batch) * torch.FloatTensor([1.0, (self.count > 15).float()]).sum()


class PutsLossesInAFloatTensor(Small):
    packs = False

    def loss(self, batch, numbers):
        loss = self.error(batch)
        return loss / torch.FloatTensor([loss.detach(), 1]).sum() if self.is_late() else loss


class AveragesAWindowOfLosses(Small):
    def setup(self):
        self.window = deque(maxlen=3)

    def loss(self, batch, numbers):
        self.window.append((loss := self.error(batch)).detach())
        return loss / torch.tensor(self.window).mean() if self.is_late() else loss


class IndexesByATupleOfTensors(Small):
    def loss(self, batch, numbers):
        h = self.first(batch["x"])
        picked = h[:, (h[0].argmax(), h[1].argmin())]
        return self.error(batch) + (picked.square().mean() if self.is_late() else 0)


class PenalisesATrace(Small):
    def loss(self, batch, numbers):
        self.count += 1
        h = self.first(batch["x"])
        return self.error(batch) + (self.count > 9) * numbers["lr"] * torch.trace(h.T @ h)


class RollsAScalar(Small):
    def loss(self, batch, numbers):
        return self.error(batch).roll(1) ** 2 if self.is_late() else self.error(batch)


class HooksAWeight(Small):
    def masked(self, grad):
        return grad * grad.new_tensor([1.0, 0, 1])

    def loss(self, batch, numbers):
        if self.is_late() and self.calls == 10:
            self.first.weight.register_hook(self.masked)
        return self.error(batch)


class RemovesAHookInEvaluate(Small):
    def setup(self):
        self.handle = self.first.weight.register_hook(torch.zeros_like)

    def evaluate(self, data, config):
        self.handle.remove()
        return super().evaluate(data, config)


class PrunesInEvaluate(Small):
    def evaluate(self, data, config):
        prune.l1_unstructured(self.first, "weight", 0.2)
        return {"error": self.last.weight.norm()}


class KeysByIdAndKeepsASet(Small):
    def setup(self):
        self.twin = copy.deepcopy(self.first)
        self.decayed, self.frozen = set(self.parameters()), {id(p) for p in self.twin.parameters()}
        self.anchors = {}

    def loss(self, batch, numbers):
        loss = self.error(batch)
        for p in self.parameters():
            if p in self.decayed and id(p) not in self.frozen:
                loss = loss + (p - self.anchors.setdefault(id(p), p.detach().clone())).square().sum()
        return loss


class SharesAnArraysMemory(Small):
    def setup(self):
        self.table = np.zeros((2, 2), np.float32)
        self.row, self.tensor = self.table[0], torch.from_numpy(self.table)

    def loss(self, batch, numbers):
        self.row += 0.1
        return self.error(batch) * (1 + float(self.table.sum()) + self.tensor.sum())


class KeepsTheGeneratorsState(Small):
    packs = False

    def loss(self, batch, numbers):
        if self.is_late() and self.calls == 14:
            self.kept = torch.get_rng_state()
        if self.calls <= 14:
            return self.error(batch)
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self.kept)
            return self.error(batch | {"x": batch["x"] + torch.randn(3).to(self.count.device)})


class ResizesItsBuffers(Small):
    packs = False

    def setup(self):
        self.quantise = quantization.default_fused_per_channel_wt_fake_quant()

    def loss(self, batch, numbers):
        return self.error(batch) + self.quantise(self.first.weight).square().mean()


class HasAnExpandedBuffer(Small):
    def setup(self):
        self.register_buffer("places", torch.arange(4.0).expand(8, 4))


class FallsBackWhileAnOperationFails(Small):
    def loss(self, batch, numbers):
        self.count += 1
        try:
            root = torch.linalg.cholesky(torch.eye(2, device=self.count.device) * (self.count - 12))
        except RuntimeError:
            root = torch.eye(2)
        return self.error(batch) * root[0, 0]


class MultipliesComplexNumbers(Small):
    def setup(self):
        self.mixer = nn.Parameter(torch.randn(5, 5, 2) / 3)

    def loss(self, batch, numbers):
        z, mixer = torch.fft.rfft(self.first(batch["x"])), torch.view_as_complex(self.mixer)
        return self.error(batch) + (0.1 * torch.vdot((z[:1] @ mixer)[0], z[1]).abs() if self.is_late() else 0)


class CachesAMethod(Small):
    packs = checkpoints = False

    def setup(self):
        self.register_buffer("frequencies", torch.randn(4))

    @functools.cache  # noqa: B019
    def table(self):
        return self.frequencies.cos()

    def evaluate(self, data, config):
        return {"table": self.table().sum()}


class CountsInAWeakDict(Small):
    def setup(self):
        self.counts = weakref.WeakKeyDictionary()

    def loss(self, batch, numbers):
        self.counts[self.first] = self.counts.get(self.first, 0) + 1
        return self.error(batch) * (2 if self.counts[self.first] > 15 else 1)


@torch.compile(backend="aot_eager")
def _squared(x):
    return x * x


class CallsACompiledFunction(Small):
    def loss(self, batch, numbers):
        return _squared(self.error(batch)) if self.is_late() else self.error(batch)


class TakesAWeightFromNumPy(Small):
    def setup(self):
        self.first.weight = nn.Parameter(torch.from_numpy(np.random.randn(8, 3).astype("f")))


MODELS = Small.__subclasses__()
