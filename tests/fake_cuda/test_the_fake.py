"""The fake GPU objects to what a real one does, and to nothing else."""

import pytest
import torch

from . import runtime

pytestmark = pytest.mark.fake_cuda


def waits_in(statement):
    names = {"torch": torch, "host": torch.ones(3), "gpu": torch.ones(3, device="cuda")}
    names |= {"rows": torch.tensor([0, 2], device="cuda"), "mask": names["gpu"] > 0}
    before = runtime.wait_count().value
    exec(statement, names)
    return runtime.wait_count().value - before


@pytest.mark.parametrize(
    "statement",
    [
        "gpu + host",
        "gpu @ host",
        "host.add_(gpu[0])",
        "host[0].add_(gpu[0])",
        "host[rows]",
        "gpu.index_select(0, torch.tensor([0]))",
        "torch.stack([gpu[0], host[0]])",
        "torch.conv1d(gpu[None, None], host[None, None])",
        "torch.randn(3, device='cuda', generator=torch.Generator())",
        "torch.randn(3, generator=torch.Generator('cuda'))",
        "gpu.numpy()",
    ],
)
def test_mixed_devices_are_refused(on_gpu, statement):
    with pytest.raises((RuntimeError, TypeError), match=r"same device|type for generator|can't convert cuda"):
        on_gpu(waits_in, statement)


@pytest.mark.parametrize(
    "statement",
    [
        "gpu[0].item()",
        "gpu.tolist()",
        "bool(mask.any())",
        "gpu.cpu()",
        "host.cuda()",
        "torch.tensor([1.0], device='cuda')",
        "gpu[mask]",
        "gpu[[0, 2]]",
        "gpu[rows] = 1",
        "gpu.nonzero()",
        "gpu.unique()",
        "torch.equal(gpu, gpu)",
        "torch.cuda.synchronize()",
    ],
)
def test_a_wait_is_counted(on_gpu, statement):
    assert on_gpu(waits_in, statement) == 1


@pytest.mark.parametrize(
    "statement",
    [
        "gpu * host[0]",
        "gpu[rows]",
        "gpu[mask] = 0",
        "gpu.where(mask, 0)",
        "host.sum().item()",
        "host.pin_memory().to('cuda', non_blocking=True)",
        "torch.full((2,), 1.0, device='cuda')",
    ],
)
def test_other_work_does_not_wait(on_gpu, statement):
    assert on_gpu(waits_in, statement) == 0


def totals_in_a_graph(term):
    """Captures `total += term`, where all the names are 1. Then it sets them to 10, and replays twice."""
    names = {"torch": torch, "number": 1, "host": torch.ones(()), "gpu": torch.ones((), device="cuda")}
    total, graph = torch.zeros((), device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total += eval(term, names)
    captured = total.item()
    names["number"] = 10
    names["host"].fill_(10)
    names["gpu"].fill_(10)
    graph.replay()
    graph.replay()
    return captured, total.item()


def test_a_graph_runs_only_when_replayed_and_reads_the_device_anew(on_gpu):
    assert on_gpu(totals_in_a_graph, "gpu * 3") == (0, 60)


@pytest.mark.parametrize("term", ["number * 3", "host * 3", "host.item() * 3", "torch.full_like(gpu, 3) * host"])
def test_a_graph_freezes_the_hosts_values(on_gpu, term):
    assert on_gpu(totals_in_a_graph, term) == (0, 6)


@pytest.mark.parametrize("term", ["gpu.item()", "host.cuda()"])
def test_a_capture_refuses_a_wait(on_gpu, term):
    with pytest.raises(RuntimeError, match="synchronizing CUDA operation"):
        on_gpu(totals_in_a_graph, term)


def replay_on_freed_memory():
    x, graph = torch.ones(3, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.mul_(2)
    del x
    graph.replay()


def test_a_graph_does_not_keep_its_inputs_alive(on_gpu):
    with pytest.raises(RuntimeError, match="has been freed"):
        on_gpu(replay_on_freed_memory)


def types_under_autocast():
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        return (x @ x).dtype, (x @ x).softmax(0).dtype


def test_autocast_follows_cudas_lists(on_gpu):
    assert on_gpu(types_under_autocast) == (torch.bfloat16, torch.float32)  # a CPU's softmax stays in bfloat16
