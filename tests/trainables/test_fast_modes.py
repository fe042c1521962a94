"""The GPU's speed-ups. Tests not marked `cuda` run their logic on a CPU."""

import gc
import weakref
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from packs import ATTRIBUTES, CATLPN, CPU, RENDERER, TAUGHT, Toy, curve, members, train
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from catsweep.trainables.engine import Mode, graphs
from catsweep.trainables.engine import pack as pack_module
from catsweep.trainables.engine import step as step_module
from catsweep.trainables.engine.feed import Feed
from catsweep.trainables.engine.optimizer import Optimizer
from catsweep.trainables.engine.building import Stack
from catsweep.trainables.engine.step import Step
from catsweep.trainables.events import Notice
from catsweep.trainables.models.attributes.model import Attributes
from catsweep.trainables.models.catlpn.model import CatLPN
from catsweep.trainables.models.renderer.model import Renderer

MODELS = pytest.mark.parametrize(
    ("model", "base", "metric"),
    [
        (CatLPN, CATLPN, "test_loss"),
        (CatLPN, CATLPN | {"architecture": "attention", "closure_steps": 4}, "test_loss"),
        (CatLPN, TAUGHT, "test_loss"),
        (Renderer, RENDERER, "mse_all"),
        (Attributes, ATTRIBUTES, "mse_all"),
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


def at_once(device, precision):
    """The device's own mode, compiled however short the work."""
    return replace(Mode.best(device, precision), thrifty=False)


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
def test_a_replayed_step_follows_the_eager_one_across_evaluations(model, base, metric, tapes, monkeypatch):
    monkeypatch.setattr(Optimizer, "_fused_adam", Optimizer._adam)  # as on a GPU
    assert_same_training(model, base | {"epochs": 4}, metric, Mode(graph=True), "packed eager+graph", 1e-5)
    assert len(tapes) == 2  # the full batch and the short one


@MODELS
def test_a_step_compiles_whole_and_once(model, base, metric):
    with torch._dynamo.config.patch(recompile_limit=1):
        assert_same_training(model, base | {"epochs": 4}, metric, Mode(compiler="aot_eager"), "packed compiled", 1e-4)


def counting_compiler():
    def compiler(graph, inputs):
        compiler.calls += 1
        return graph

    compiler.calls = 0
    return compiler


def test_compiled_code_serves_later_packs_of_its_form_with_their_own_numbers():
    compiler = counting_compiler()
    mode = Mode(compiler=compiler)
    train(Toy, members({}, *RUNS), mode=mode)
    assert compiler.calls == 2  # the losses, and the update
    later = members({"slope": 3.0}, (7, {"penalty": 0.4}), (8, {"lr": 0.03}), (9, {"weight_decay": 0.2}))
    reused, eager = train(Toy, later, mode=mode)[0], train(Toy, later)[0]
    assert compiler.calls == 2
    for run in "012":
        assert reused[run].provenance["mode"] == "packed compiled"
        assert curve(reused[run], "error") == pytest.approx(curve(eager[run], "error"), rel=1e-4)
    with torch._dynamo.config.patch(recompile_limit=1):
        assert train(Toy, later[:2], mode=mode)[0]["0"].provenance["mode"] == "packed compiled"
    assert compiler.calls == 4


def test_a_step_is_compiled_only_once_its_packs_add_up_to_long_work(monkeypatch):
    class Clock:
        """An epoch of three steps takes 6 s."""

        now = 0.0

    step = Step.__call__
    monkeypatch.setattr(pack_module, "time", SimpleNamespace(monotonic=lambda: Clock.now))
    monkeypatch.setattr(step_module, "time", pack_module.time)
    monkeypatch.setattr("catsweep.trainables.engine.trainer.time", pack_module.time)
    monkeypatch.setattr(Step, "__call__", lambda *call: (step(*call), setattr(Clock, "now", Clock.now + 2)))
    mode = Mode(compiler=counting_compiler(), thrifty=True)

    def how(epochs):
        pack = members({"epochs": epochs}, *RUNS)
        finished = train(Toy, pack, mode=mode)[0]["1"]
        assert curve(finished) == pytest.approx(curve(train(Toy, pack)[0]["1"]), rel=1e-4)
        return finished.provenance["mode"].removeprefix("packed ")

    assert how(17) == "compiled"  # 96 s are left after the first epoch
    assert [how(7) for _ in range(4)] == ["eager", "eager", "compiled", "compiled"]  # 36 s each


def test_without_a_cpp_compiler_steps_run_eagerly_and_say_so():
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",), "force_disable_caches": True}):
        finished, events = train(Toy, members({"epochs": 2}, *RUNS), mode=Mode(compiler="inductor"))
    (notice,) = (event.text for event in events if isinstance(event, Notice))
    assert "can't be compiled" in notice
    assert "C++ compiler" in notice
    assert finished["0"].provenance["mode"] == "packed eager"


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"composer": False},
        {"architecture": "attention", "closure_steps": 4},
        {"weighting": "learned", "refine_steps": 2, "longest_chain": 5},
    ],
)
def test_members_scored_together_get_the_scores_that_they_get_alone(changes, monkeypatch):
    runs = [(0, {}), (1, {"beta": 2.0}), (2, {"data_seed": 1}), (3, {"lambda_closure": 9.0}), (4, {"lr": 1e38})]
    pack = members(CATLPN | changes | {"epochs": 2}, *runs, (5, {"data_seed": 1}), (6, {"data_seed": 2}))
    alone, _ = train(CatLPN, pack)
    plain, singly = Stack.plain, []
    monkeypatch.setattr(Stack, "plain", lambda stack, member: singly.append(member) or plain(stack, member))
    together, _ = train(CatLPN, pack, mode=Mode(scores_together=True))
    assert set(singly) == {6}  # which shares its data with no other
    for run in alone:
        for ours, theirs in zip(together[run].history, alone[run].history, strict=True):
            assert ours.metrics == pytest.approx(theirs.metrics, rel=1e-4, abs=1e-6, nan_ok=True)


def test_an_evaluation_that_vmap_refuses_goes_one_by_one():
    class Reading(Toy):
        evaluates_in_packs = True

        def evaluate(self, data, config):
            return {"error": super().evaluate(data, config)["error"].item()}

    pack = members({}, *RUNS)
    together, alone = train(Reading, pack, mode=Mode(scores_together=True))[0], train(Toy, pack)[0]
    assert [curve(together[run], "error") for run in "012"] == [curve(alone[run], "error") for run in "012"]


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
    assert_same_training(model, base, metric, at_once(cuda, "float32"), "packed compiled+graph", 2e-3, cuda)


@pytest.mark.cuda
@needs_gpu
@MODELS
def test_on_a_gpu_the_default_mode_stays_close_to_the_eager_step(model, base, metric):
    cuda = torch.device("cuda", 0)
    assert_same_training(model, base, metric, at_once(cuda, "auto"), "packed compiled+graph", 0.05, cuda)
