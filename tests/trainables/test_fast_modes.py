"""The GPU's speed-ups. Tests not marked `cuda` run their logic on a CPU."""

import gc
import itertools
import random
import weakref
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from own_steps import Averaging
from packs import (
    ATTRIBUTES,
    CATLPN,
    CPU,
    RENDERER,
    TAUGHT,
    Apply,
    Toy,
    around,
    curve,
    members,
    notices,
    plain_loop,
    train,
)
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from catsweep.trainables.engine import Mode, epochs
from catsweep.trainables.engine.choosing import planned
from catsweep.trainables.engine.device import float32_convolutions
from catsweep.trainables.engine.packed.pack import Pack
from catsweep.trainables.engine.recorded import program
from catsweep.trainables.engine.recorder import Recorder
from catsweep.trainables.engine.speed import compiling, graphs
from catsweep.trainables.limits import Limits
from catsweep.trainables.models.attributes.model import Attributes
from catsweep.trainables.models.catlpn.model import CatLPN
from catsweep.trainables.models.renderer.model import Renderer

Dropping = around(lambda: nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.3), nn.Tanh(), nn.Linear(8, 1)))
CASES = [
    (CatLPN, CATLPN, "test_loss"),
    (CatLPN, CATLPN | {"architecture": "attention", "closure_steps": 4}, "test_loss"),
    (CatLPN, TAUGHT, "test_loss"),
    (Renderer, RENDERER, "mse_all"),
    (Attributes, ATTRIBUTES, "mse_all"),
    (Toy, {"clip_norm": 1.0, "lr_schedule": "cosine"}, "error"),
    (Dropping, {"optimizer": "sgd", "sgd_momentum": 0.5}, "error"),
]
MODELS = pytest.mark.parametrize(("model", "base", "metric"), CASES)
#: The same models. CI leaves out the slow ones, which tests/fake_cuda holds to looser tolerances.
MODELS_ON_A_CPU = pytest.mark.parametrize(
    ("model", "base", "metric"),
    [CASES[0], *(pytest.param(*case, marks=pytest.mark.thorough) for case in CASES[1:-2]), *CASES[-2:]],
)
RUNS = [(0, {}), (1, {"lr": 1e-3}), (2, {"weight_decay": 0.01})]


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph, and is as unforgiving.

    It replays the recorded operations with their Python numbers frozen, on the memory that they were recorded on,
    which it doesn't keep alive.
    """

    def __init__(self):
        super().__init__()
        self.calls, self.made = [], []

    @classmethod
    def ignore_compile_internals(cls):
        """Or compiled code would refuse to run under it."""
        return True

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        inputs = tree_map_only(torch.Tensor, Slot, (args, kwargs or {}))
        result = op(*args, **(kwargs or {}))
        given = [t.untyped_storage() for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        outputs = [t for t in tree_leaves(result) if isinstance(t, torch.Tensor) and t.untyped_storage() not in given]
        self.made += outputs
        if outputs or op._schema.is_mutable:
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


def at_once(device, bfloat16):
    """The device's own mode, compiled however short the work."""
    return replace(Mode.best(device, bfloat16), thrifty=False)


def assert_same_training(model, base, metric, mode, name, tolerance, device=CPU):
    pack = members(base, *RUNS)
    eager, _ = train(model, pack, device, mode=Mode())
    fast, events = train(model, pack, device, mode=mode)
    assert notices(events) == []
    for run in "012":
        assert fast[run].provenance["mode"] == name
        assert curve(fast[run]) == pytest.approx(curve(eager[run]), rel=tolerance)
        assert curve(fast[run], metric) == pytest.approx(curve(eager[run], metric), rel=tolerance)
    return eager, fast


@pytest.mark.slow
@MODELS_ON_A_CPU
def test_a_graph_follows_the_eager_step_across_evaluations(model, base, metric, tapes, as_on_a_gpu):
    assert_same_training(model, base | {"epochs": 4}, metric, Mode(graph=True), "packed eager+graph", 1e-5)
    waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    reads = [(op, args) for tape in tapes for op, (args, _), _ in tape.calls if waiting & set(op.tags)]
    assert {op for op, _ in reads} <= {torch.ops.aten.index.Tensor}
    assert {slot.dtype for _, args in reads for slot in args[1] if slot} <= {torch.int64}  # a mask would wait


def test_a_graph_is_captured_once_for_the_full_batch_and_once_for_the_short_one(tapes):
    train(Toy, members({}, *RUNS), mode=Mode(graph=True))  # the first pack is also checked
    tapes.clear()
    train(Toy, members({}, *RUNS), mode=Mode(graph=True))
    assert len(tapes) == 2


@pytest.mark.parametrize("runs", [RUNS, RUNS[:1]])
@pytest.mark.parametrize(
    "draw", [lambda: torch.distributions.Beta(1.0, 1.0).sample(), lambda: int(torch.randint(10, ()))]
)
def test_a_graph_freezes_no_draw(draw, runs, tapes):
    class Drawing(Toy):
        def loss(self, batch, numbers):
            return {"loss": super().loss(batch, numbers), "drawn": draw()}

    pack = members({"epochs": 12, "steps_per_epoch": 1, "batch_size": 40}, *runs)
    fast, _ = train(Drawing, pack, mode=Mode(graph=True))
    for member in pack:
        drawn = curve(fast[member.run_id], "train_drawn")
        assert len(set(drawn[-7:])) > 2
        assert drawn == curve(train(Drawing, [member])[0][member.run_id], "train_drawn")
        assert "graph" not in fast[member.run_id].provenance["mode"]


@pytest.mark.slow
@MODELS_ON_A_CPU
def test_a_step_compiles_whole_and_once(model, base, metric, as_on_a_gpu):
    with torch._dynamo.config.patch(recompile_limit=1):
        assert_same_training(model, base | {"epochs": 3}, metric, Mode(compiler="aot_eager"), "packed compiled", 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "base", "runs", "compiler"),
    [
        (CatLPN, CATLPN, RUNS[:1], None),
        (Renderer, RENDERER, RUNS[:1], None),
        (Toy, {}, RUNS[:1], "aot_eager"),
        (Dropping, {}, RUNS, "aot_eager"),
    ],
)
def test_a_gpus_speed_ups_work_together_also_for_a_lone_run(model, base, runs, compiler, tapes, as_on_a_gpu):
    pack = members(base | {"epochs": 4}, *runs)
    fast, events = train(model, pack, mode=Mode(True, compiler, graph=True, scores_together=True))
    assert notices(events) == []
    assert fast["0"].provenance["mode"].endswith("compiled+graph" if compiler else "eager+graph")
    assert fast["0"].provenance["precision"] == "bfloat16"
    assert curve(fast["0"]) == pytest.approx(curve(train(model, pack[:1])[0]["0"]), rel=0.05)


def test_a_lone_run_that_no_graph_can_hold_trains_as_the_plain_module(tapes):
    model, pack = around(lambda: Apply(lambda m, x: x / x.abs().max().item())), members({}, RUNS[0])
    fast, _ = train(model, pack, mode=Mode(graph=True))
    assert fast["0"].provenance["mode"] == "single eager"
    assert fast["0"].history == train(model, pack)[0]["0"].history


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_compiler_is_given_any_view_of_a_tensor_as_the_same_numbers(seed):
    generator, weights = random.Random(seed), torch.randn(4, 6, 5)
    before = weights.clone()

    def view(tensor, choices):
        tensor = tensor.permute(choices.sample(range(3), 3))
        cuts = [slice(None), slice(None), slice(1, None), slice(None, None, 2), slice(2, 3), 1]
        tensor = tensor[tuple(choices.choices(cuts, k=3))]
        return tensor.expand(choices.choice([1, 2]), *tensor.shape)

    recipes = [generator.random() for _ in range(20)]
    outputs = [view(weights, random.Random(recipe)).clone() for recipe in recipes for _ in range(2)]
    with Recorder() as recording:
        sources = weights, weights.mT.mul(2).mT
        for output, (recipe, source) in zip(outputs, itertools.product(recipes, sources), strict=True):
            output.copy_(view(source, random.Random(recipe)))
    weights.neg_()
    program.compiled(recording, "eager")()
    for output, (recipe, factor) in zip(outputs, itertools.product(recipes, (-1, -2)), strict=True):
        assert torch.equal(output, factor * view(before, random.Random(recipe)))


def counting_compiler():
    def compiler(graph, inputs):
        compiler.calls += 1
        return graph

    compiler.calls = 0
    return compiler


@pytest.mark.slow
def test_compiled_code_serves_later_packs_of_its_form_with_their_own_numbers(as_on_a_gpu):
    compiler = counting_compiler()
    mode = Mode(compiler=compiler)
    train(Toy, members({}, *RUNS), mode=mode)
    assert compiler.calls == 1
    later = members({"slope": 3.0}, (7, {"penalty": 0.4}), (8, {"lr": 0.03}), (9, {"weight_decay": 0.2}))
    reused, eager = train(Toy, later, mode=mode)[0], train(Toy, later)[0]
    assert compiler.calls == 1
    for run in "012":
        assert reused[run].provenance["mode"] == "packed compiled"
        assert curve(reused[run], "error") == pytest.approx(curve(eager[run], "error"), rel=1e-4)
    with torch._dynamo.config.patch(recompile_limit=1):
        assert train(Toy, later[:2], mode=mode)[0]["0"].provenance["mode"] == "packed compiled"
    assert compiler.calls == 2


def skips_an_update(step, tensors):
    kept = max(tensors, key=lambda tensor: (tensor.is_floating_point(), tensor.shape[:1] == (3,), tensor.numel()))
    before = kept.clone()
    step(tensors), kept.copy_(before)


def gives_all_the_first_members_numbers(step, tensors):
    before = [tensor.clone() for tensor in tensors]
    step(tensors)
    for tensor, earlier in zip(tensors, before, strict=True):
        if tensor.shape[:1] == (3,) and not torch.equal(tensor, earlier):
            tensor.copy_(tensor[:1].clone())


def steps_twice(step, tensors):
    step(tensors), step(tensors)


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("fault", [skips_an_update, gives_all_the_first_members_numbers, steps_twice])
def test_a_step_that_is_compiled_wrongly_is_not_used(fault, bfloat16, monkeypatch):
    monkeypatch.setattr(program, "_compiled", {})
    monkeypatch.setattr(torch, "compile", lambda step, **_: lambda tensors: fault(step, tensors))
    pack = members({"epochs": 3}, *RUNS)
    fallen, events = train(Toy, pack, mode=Mode(bfloat16, compiler="faulty"))
    assert notices(events) == [
        "the step runs without torch.compile, which failed with ValueError: the compiled step's results differ from "
        "the uncompiled step's"
    ]
    eager, _ = train(Toy, pack, mode=Mode(bfloat16))
    for run in "012":
        assert (fallen[run].provenance["mode"], fallen[run].history) == ("packed eager+replay", eager[run].history)


@pytest.mark.slow
def test_a_step_is_compiled_only_once_its_packs_add_up_to_long_work(monkeypatch, as_on_a_gpu):
    class Clock:
        """An epoch of three steps takes 6 s."""

        now = 0.0

    step = Pack.take_step
    for module in (epochs, compiling):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: Clock.now))
    monkeypatch.setattr(Pack, "take_step", lambda *call: (step(*call), setattr(Clock, "now", Clock.now + 2)))
    mode = Mode(compiler=counting_compiler(), thrifty=True)

    def how(epochs):
        pack = members({"epochs": epochs}, *RUNS)
        finished = train(Toy, pack, mode=mode)[0]["1"]
        assert curve(finished) == pytest.approx(curve(train(Toy, pack)[0]["1"]), rel=1e-4)
        return finished.provenance["mode"].removeprefix("packed ").removesuffix("+replay")

    assert how(17) == "compiled"  # 96 s are left after the first epoch
    assert [how(7) for _ in range(4)] == ["eager", "eager", "compiled", "compiled"]  # 36 s each


@pytest.mark.slow
def test_without_a_cpp_compiler_steps_run_eagerly_and_say_so(as_on_a_gpu):
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",), "force_disable_caches": True}):
        finished, events = train(Toy, members({"epochs": 2}, *RUNS), mode=Mode(compiler="inductor"))
    (notice,) = notices(events)
    assert "runs without torch.compile" in notice
    assert "C++ compiler" in notice
    assert finished["0"].provenance["mode"] == "packed eager+replay"


@pytest.mark.slow
@MODELS_ON_A_CPU
def test_bfloat16_products_stay_close_to_float32(model, base, metric):
    eager, fast = assert_same_training(model, base | {"epochs": 3}, metric, Mode(bfloat16=True), "packed eager", 0.05)
    assert fast["0"].provenance["precision"] == "bfloat16"
    assert curve(fast["0"]) != curve(eager["0"])


@pytest.mark.parametrize(
    ("suits", "asked", "precision"),
    [
        (False, "auto", "float32"),
        (True, "auto", "bfloat16"),
        (True, "float32", "float32"),
        (False, "bfloat16", "bfloat16"),
    ],
)
def test_bfloat16_needs_the_model_to_opt_in_or_the_sweep_to_ask(suits, asked, precision, monkeypatch):
    class Model(Toy):
        suits_bfloat16 = suits

    monkeypatch.setattr(Mode, "best", lambda device, bfloat16: Mode(bfloat16))
    finished, _ = train(Model, members({"epochs": 1, "precision": asked}, *RUNS[:2]))
    assert {run.provenance["precision"] for run in finished.values()} == {precision}


@pytest.mark.parametrize(("runs", "speed_ups"), [(RUNS, True), (RUNS[:1], True), (RUNS[:1], False)])
def test_bfloat16_that_is_asked_for_is_autocast_however_a_run_is_packed(runs, speed_ups):
    class ByHand(Toy):
        def loss(self, batch, numbers):
            with torch.autocast("cpu", torch.bfloat16):
                return super().loss(batch, numbers)

    pack = members({"epochs": 2, "precision": "bfloat16"}, *runs)
    finished = train(Toy, pack, limits=Limits(speed_ups=speed_ups))[0]["0"]
    assert finished.provenance["precision"] == "bfloat16"
    assert curve(finished) == pytest.approx(plain_loop(ByHand, pack[0])[0], rel=2e-3 if len(runs) > 1 else 1e-6)
    assert curve(finished) != pytest.approx(plain_loop(Toy, pack[0])[0], rel=1e-5)


def test_a_models_own_step_keeps_its_precision_and_is_told_so():
    finished, events = train(Averaging, members({"epochs": 1, "precision": "bfloat16"}, *RUNS[:2]))
    assert finished["0"].provenance["precision"] == "float32"
    assert any(text.startswith("`precision` has no effect") for text in notices(events))


@pytest.mark.parametrize("before", [("tf32", "tf32"), ("ieee", "tf32"), ("none", "none")])
def test_cudnn_keeps_float32_while_a_model_runs_and_gets_its_settings_back(before):
    cudnn = torch.backends.cudnn
    try:
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before
        with float32_convolutions(torch.device("cuda")):
            assert not cudnn.allow_tf32
        assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == before
    finally:
        cudnn.allow_tf32 = True


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", ["CUDA error: out of memory", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"]
)
def test_a_graph_that_runs_out_of_memory_splits_its_pack(text, monkeypatch):
    errors = [RuntimeError(text)]

    def capture(run):
        if errors:
            raise errors.pop()
        return run

    monkeypatch.setattr(graphs, "capture", capture)
    finished, events = train(Toy, members({}, *RUNS), mode=Mode(graph=True))
    assert [notice.split(",")[0] for notice in notices(events)] == ["a pack was split and is tried again"]
    assert all(run.provenance["mode"].endswith("+graph") for run in finished.values())


@pytest.mark.slow
def test_a_speed_up_that_fails_is_dropped_and_the_record_says_what_ran(monkeypatch):
    def refuse(*_):
        raise RuntimeError("not here")

    class Fussy(Toy):
        def loss(self, batch, numbers):
            return refuse() if torch.is_autocast_enabled("cpu") else super().loss(batch, numbers)

    monkeypatch.setattr(graphs, "capture", refuse)
    pack = members({}, *RUNS)
    eager, _ = train(Toy, pack, mode=Mode())
    fallen, events = train(Fussy, pack, mode=Mode(bfloat16=True, compiler=refuse, graph=True))
    assert fallen["0"].provenance["mode"] == "packed eager+replay"
    assert fallen["0"].provenance["precision"] == "float32"
    assert curve(fallen["0"]) == curve(eager["0"])
    assert [text.split(",")[0] for text in notices(events)] == [
        "the step can't run in bfloat16",
        "the step runs without torch.compile",
        "the step runs without a CUDA graph",
    ]


@pytest.mark.slow
def test_no_earlier_pack_is_alive_when_a_graph_is_captured(monkeypatch):
    packs = []

    def capture(run):
        gc.collect()  # as the real one does
        packs.append(sum(type(thing) is Pack for thing in gc.get_objects()))
        return run

    monkeypatch.setattr(graphs, "capture", capture)
    for _ in range(3):
        train(Toy, members({"epochs": 3}, *RUNS), mode=Mode(graph=True))
    assert len(packs) >= 6 and set(packs) == {1}


@pytest.mark.cuda
@MODELS
def test_on_a_gpu_an_epoch_never_waits(model, base, metric):
    cuda, configs = torch.device("cuda", 0), [model.config_class(**base)] * 2
    with planned(model, configs, [0, 1], cuda, Mode(graph=True), 1) as choice:
        pack = Pack(choice.plan)
        for epoch in range(4):  # the short batch is recorded twice, and then captured
            with pack.epoch(epoch + 1), graphs.waiting_forbidden() if epoch == 3 else nullcontext():
                for inputs in pack.feed.epoch(epoch):
                    pack.take_step(inputs)
        assert str(pack.mode) == "eager+graph"


@pytest.mark.cuda
@MODELS
def test_on_a_gpu_the_compiled_graph_follows_the_eager_step(model, base, metric):
    cuda = torch.device("cuda", 0)
    assert_same_training(model, base, metric, at_once(cuda, bfloat16=False), "packed compiled+graph", 2e-3, cuda)


@pytest.mark.cuda
@MODELS
def test_on_a_gpu_the_default_mode_stays_close_to_the_eager_step(model, base, metric):
    cuda = torch.device("cuda", 0)
    assert_same_training(model, base, metric, at_once(cuda, bfloat16=True), "packed compiled+graph", 0.05, cuda)
