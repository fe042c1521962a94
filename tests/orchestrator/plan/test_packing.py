import random

import pytest

from catsweep.analysis.store import Storage
from catsweep.orchestrator.driver.ledger import Ledger
from catsweep.orchestrator.driver.progress import Meter, Progress
from catsweep.orchestrator.driver.work import GridWork
from catsweep.orchestrator.lookup import find
from catsweep.orchestrator.plan.devices import Devices, Machine, needs_of
from catsweep.orchestrator.plan.manifests import make_manifest
from catsweep.orchestrator.plan.packing import cut_into_packs
from catsweep.search_spaces.cluster import read_request


def test_packs_hold_every_run_once_within_its_group_and_leave_no_device_idle():
    rng = random.Random(0)
    for _ in range(500):
        groups = [([(g, i) for i in range(rng.randint(1, 90))], rng.randint(1, 64)) for g in range(rng.randint(1, 4))]
        devices, runs = rng.randint(1, 16), [run for group, _ in groups for run in group]
        packs = cut_into_packs(groups, devices)
        assert [run for pack in packs for run in pack] == runs
        assert all(pack[0][0] == pack[-1][0] and len(pack) <= groups[pack[0][0]][1] for pack in packs)
        assert len(packs) % devices == 0 or len(packs) == len(runs)


@pytest.mark.parametrize(
    ("runs", "devices", "sizes"), [(64, 1, [64]), (64, 8, [8] * 8), (5, 4, [1, 1, 1, 2]), (130, 2, [32, 33, 32, 33])]
)
def test_packs_are_as_large_as_the_devices_allow(runs, devices, sizes):
    assert [len(pack) for pack in cut_into_packs([(range(runs), 64)], devices)] == sizes


@pytest.mark.parametrize(
    ("text", "devices", "sizes", "gpu"),
    [
        (
            "trainable: catlpn\ngrid: {beta: [0, 1], lr: [1, 2], warmup_epochs: [0, 1]}",
            Devices((Machine(8, 1),)),
            [24],
            True,
        ),
        ("trainable: catlpn\ngrid: {beta: [0, 1], width: [8, 16]}", Devices((Machine(1, 0),)), [6, 6], False),
        ("trainable: renderer\ngrid: {support: [random, diagonal]}", Devices((Machine(8, 2),)), [3, 3], True),
        ("trainable: catlpn", Devices((Machine(3, 1),), torch_has_cuda=False), [1, 1, 1], False),
        ("trainable: renderer", Devices((Machine(1, 0),)), [1, 1, 1], False),
        ("trainable: plain.py:train\ngrid: {a: [1, 2, 3, 4]}", Devices((Machine(1, 1),)), [3] * 4, False),
        (f"trainable: plain.py:train\ngrid: {{a: {[*range(600)]}}}", Devices((Machine(2, 0),)), [225] * 8, False),
        (f"trainable: plain.py:train\ngrid: {{a: {[*range(500)]}}}", Devices((Machine(1, 0),)), [250] * 6, False),
        (f"trainable: plain.py:train\ngrid: {{a: {[*range(3200)]}}}", Devices((Machine(1, 0),)), [300] * 32, False),
        ("trainable: tuned.py:train\ngrid: {a: [1, 2, 3, 4]}", Devices((Machine(1, 1),)), [1] * 12, True),
    ],
)
def test_which_runs_share_a_pack(write, text, devices, sizes, gpu):
    write("plain.py", "def train(config): ...")
    write("tuned.py", "def train(config):\n    import torch\n    from ray import tune")
    sweep = read_request(str(write("s.yaml", f"{text}\nseeds: 3")), find).sweeps[0]
    work, needs = GridWork(sweep, make_manifest(sweep, "launch"), Ledger(Storage("results"))), needs_of(sweep, devices)
    assert ([len(pack) for pack in work.packs(needs, devices.slots(needs), 0)], needs.gpus > 0) == (sizes, gpu)


def test_time_left_follows_the_rate_since_the_first_news():
    meter = Meter(Progress(0.5, 2, "0 of 2 runs"))
    assert meter.text(0) == "0 of 2 runs, waiting"
    meter.update(Progress(0.5, 2, "0 of 2 runs"), now=500)
    meter.update(Progress(0.75, 2, "0 of 2 runs"), now=1000)
    meter.update(Progress(1, 2, "1 of 2 runs"), now=1020)
    assert (meter.share(), meter.text(1020)) == (0.5, "1 of 2 runs, about 1 min 20 s left")
