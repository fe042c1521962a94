"""The GPU's speed-ups. Tests not marked `cuda` run their logic on a CPU."""

import gc
import weakref

import pytest
import torch
from packs import CATLPN, CPU, RENDERER, Toy, curve, members, train
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from catsweep.trainables.catlpn.model import CatLPN
from catsweep.trainables.engine import Mode, graphs
from catsweep.trainables.engine.feed import Feed
from catsweep.trainables.engine.stack import Stack
from catsweep.trainables.engine.step import Step
from catsweep.trainables.events import Notice
from catsweep.trainables.renderer.model import Renderer

MODELS = pytest.mark.parametrize(
    ("model", "base", "metric"),
    [
        (CatLPN, CATLPN, "test_loss"),
        (CatLPN, CATLPN | {"architecture": "attention", "closure_steps": 4}, "test_loss"),
        (Renderer, RENDERER, "mse_all"),
        (Toy, {"clip_norm": 1.0}, "error"),
    ],
)
RUNS = [(0, {}), (1, {"lr": 1e-3}), (2, {"weight_decay": 0.01})]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph, and is as unforgiving.

    It replays the recorded operations with their Python numbers frozen, on the memory that they were recorded on,
    which it doesn't keep alive.
    """

    def __init__(self):
        super().__init__()
        self.calls, self.made = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        inputs = tree_map_only(torch.Tensor, Slot, (args, kwargs or {}))
        result = op(*args, **(kwargs or {}))
        fresh = not any(returned.alias_info for returned in op._schema.returns) and "_unsafe_view" not in str(op)
        outputs = [t for t in tree_leaves(result) if isinstance(t, torch.Tensor)] if fresh else []
        self.made += outputs
        if fresh or op._schema.is_mutable:
            self.calls.append((op, inputs, [Slot(t) for t in outputs]))
        return result

    @torch.no_grad()
    def replay(self):
        for op, inputs, outputs in self.calls:
            args, kwargs = tree_map_only(Slot, Slot.tensor, inputs)
            results = [t for t in tree_leaves(op(*args, **kwargs)) if isinstance(t, torch.Tensor)]
            for slot, result in zip(outputs, results, strict=False):
                slot.tensor().copy_(result)


class Slot:
    def __init__(self, tensor):
        self.memory, self.dtype = weakref.ref(tensor.untyped_storage()), tensor.dtype
        self.view = tensor.storage_offset(), tensor.shape, tensor.stride()

    def tensor(self):
        assert self.memory() is not None, "the graph reads memory that has been freed"
        return torch.empty(0, dtype=self.dtype).set_(self.memory(), *self.view)


@pytest.fixture
def tapes(monkeypatch):
    recorded = []

    def capture(run):
        with Tape() as tape:
            run()
        recorded.append(tape)
        gc.collect()
        return tape.replay

    monkeypatch.setattr(graphs, "capture", capture)
    return recorded


def assert_same_training(model, base, metric, mode, name, tolerance, device=CPU):
    pack = members(base, *RUNS)
    eager, _ = train(model, pack, device, mode=Mode())
    fast, events = train(model, pack, device, mode=mode)
    assert [event.text for event in events if isinstance(event, Notice)] == []
    for run in "012":
        assert fast[run].provenance["mode"] == name
        assert curve(fast[run]) == pytest.approx(curve(eager[run]), rel=tolerance)
        assert curve(fast[run], metric) == pytest.approx(curve(eager[run], metric), rel=tolerance)
    return eager, fast


@MODELS
def test_a_replayed_step_follows_the_eager_one_across_evaluations(model, base, metric, tapes):
    assert_same_training(model, base | {"epochs": 4}, metric, Mode(graph=True), "packed eager+graph", 1e-5)
    assert len(tapes) == 2  # the full batch and the short one


@MODELS
def test_a_step_compiles_whole_and_once_for_each_batch_size(model, base, metric):
    with torch._dynamo.config.patch(recompile_limit=2):
        assert_same_training(model, base | {"epochs": 4}, metric, Mode(compiler="aot_eager"), "packed compiled", 1e-4)


@MODELS
def test_bfloat16_products_stay_close_to_float32(model, base, metric):
    eager, fast = assert_same_training(model, base, metric, Mode(bfloat16=True), "packed eager", 0.05)
    assert fast["0"].provenance["precision"] == "bfloat16"
    assert curve(fast["0"]) != curve(eager["0"])


def test_a_speed_up_that_fails_is_dropped_and_the_record_says_what_ran(monkeypatch):
    def refuse(*_):
        raise RuntimeError("not here")

    class Fussy(Toy):
        def loss(self, batch, numbers):
            return refuse() if torch.is_autocast_enabled("cpu") else super().loss(batch, numbers)

    monkeypatch.setattr(graphs, "capture", refuse)
    pack = members({}, *RUNS)
    eager, _ = train(Toy, pack)
    fallen, events = train(Fussy, pack, mode=Mode(bfloat16=True, compiler=refuse, graph=True))
    assert fallen["0"].provenance["mode"] == "packed eager"
    assert fallen["0"].provenance["precision"] == "float32"
    assert curve(fallen["0"]) == curve(eager["0"])
    assert [event.text.split(",")[0] for event in events if isinstance(event, Notice)] == [
        "the step can't run in bfloat16",
        "the step can't be compiled",
        "the step can't be put in a CUDA graph",
    ]


@MODELS
def test_an_epoch_reads_no_value_back_from_the_device(model, base, metric, monkeypatch):
    configs = [model.config_class(**base | changes) for _, changes in RUNS]
    stack = Stack(model, configs, [0, 1, 2], CPU)
    feed = Feed(model, configs, [0, 1, 2], stack.module.model.noise(), CPU)
    step = Step(stack, feed, Mode())
    for reader in ("tolist", "numpy", "cpu"):
        monkeypatch.setattr(torch.Tensor, reader, None)
    with Tape() as tape:
        for inputs in feed.epoch(0):
            step(inputs)
    waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    used = {op for op, _, _ in tape.calls if waiting & set(op.tags)}
    assert len(tape.calls) > 100
    assert used <= {torch.ops.aten.index.Tensor}
    indices = [slot for op, (args, _), _ in tape.calls if op in used for slot in args[1] if slot]
    assert {slot.dtype for slot in indices} == {torch.int64}  # a boolean mask would wait


def test_no_earlier_pack_is_alive_when_a_graph_is_captured(monkeypatch):
    steps = []

    def capture(run):
        steps.append(sum(type(thing) is Step for thing in gc.get_objects()))
        return run

    monkeypatch.setattr(graphs, "capture", capture)
    gc.collect()
    for _ in range(3):
        train(Toy, members({"epochs": 1}, *RUNS), mode=Mode(graph=True))
    assert steps == [1] * 6


@pytest.mark.cuda
@needs_gpu
@MODELS
def test_on_a_gpu_an_epoch_never_waits(model, base, metric):
    cuda, configs = torch.device("cuda", 0), [model.config_class(**base)] * 2
    stack = Stack(model, configs, [0, 1], cuda)
    feed = Feed(model, configs, [0, 1], stack.module.model.noise(), cuda)
    step = Step(stack, feed, Mode(graph=True))
    for inputs in feed.epoch(0):
        step(inputs)
    with graphs.waiting_forbidden():
        for inputs in feed.epoch(1):
            step(inputs)
    assert str(step.mode) == "eager+graph"


@pytest.mark.cuda
@needs_gpu
@MODELS
def test_on_a_gpu_the_compiled_graph_follows_the_eager_step(model, base, metric):
    cuda = torch.device("cuda", 0)
    assert_same_training(model, base, metric, Mode.best(cuda, "float32"), "packed compiled+graph", 2e-3, cuda)


@pytest.mark.cuda
@needs_gpu
@MODELS
def test_on_a_gpu_the_default_mode_stays_close_to_the_eager_step(model, base, metric):
    cuda = torch.device("cuda", 0)
    assert_same_training(model, base, metric, Mode.best(cuda, "auto"), "packed compiled+graph", 0.05, cuda)
