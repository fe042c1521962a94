"""What fits where, what starts when, and what follows a lost process."""

import random
from collections import Counter

import pytest

from catsweep.orchestrator import launch
from catsweep.orchestrator.driver.recovery import Recovery
from catsweep.orchestrator.plan.devices import Devices, Machine, Needs
from catsweep.orchestrator.plan.packing import cut, spread
from catsweep.search_spaces import InputError
from catsweep.search_spaces.cluster import Cluster

NODES = (Machine(8, 3, 10e9), Machine(4, 1, 5e9), Machine(2))


@pytest.mark.parametrize(
    ("needs", "caps", "fits"),
    [
        (Needs(), {}, 14),
        (Needs(3), {}, 3),
        (Needs(1, 1), {}, 4),
        (Needs(1, 2), {}, 1),
        (Needs(1, 4), {}, 0),
        (Needs(1, 0.4), {}, 8),
        (Needs(0.33, 0.1), {}, 34),
        (Needs(1, 1, 6 * 10**9), {}, 1),
        (Needs(), {"max_cpus": 5}, 5),
        (Needs(1, 1), {"max_gpus": 2}, 2),
        (Needs(1, 1), {"max_gpus": 0}, 0),
    ],
)
def test_a_pack_fits_on_one_node_and_within_the_caps(needs, caps, fits):
    assert Devices(NODES, Cluster("auto", **caps)).fits(needs) == fits


@pytest.mark.slow
@pytest.mark.parametrize("wait", ["", ", wait: 1m"])
def test_jobs_of_any_mix_stay_within_the_caps_and_all_get_their_turn(cluster, write, wait):
    write("f.py", "def train(config): return 1")
    mix = [(1, 0), (2, 0), (1, 1), (1, 0.5), (3, 2)]
    for i, (cpus, gpus) in enumerate(mix):
        write(
            f"{i}.yaml",
            f"trainable: f.py:train\nseeds: 12\nparams: {{i: {i}}}\nresources: {{cpus: {cpus}, gpus: {gpus}}}",
        )
    rng, in_use = random.Random(0), []

    def pick(jobs):
        in_use.append((sum(job.needs.cpus for job in jobs), sum(job.needs.gpus for job in jobs)))
        return rng.randrange(len(jobs))

    cluster.nodes, cluster.pick = NODES, pick
    keys = f"cluster: {{address: auto, max_cpus: 6, max_gpus: 3{wait}}}"
    outcome = launch(write("cluster.yaml", f"{keys}\nsweeps: {[f'{i}.yaml' for i in range(len(mix))]}"))
    assert (outcome.trained, *map(max, zip(*in_use, strict=True))) == (60, 6, 3)


@pytest.mark.parametrize(
    ("nodes", "cluster", "asked"),
    [
        (NODES, Cluster("auto"), 4),
        (NODES, Cluster("auto", wait=1), 8),
        (NODES, Cluster("auto", max_gpus=5, wait=1), 5),
        ((), Cluster("auto"), 0),
        ((), Cluster("auto", max_gpus=16, wait=1), 16),
        ([Machine(1, 1)], Cluster("auto", max_gpus=4, wait=1), 4),
    ],
)
def test_only_a_launch_that_waits_asks_for_more_than_there_is(nodes, cluster, asked):
    admitted = [Devices(nodes, cluster).admits(Needs(1, 1), Counter({Needs(1, 1): taken})) for taken in range(50)]
    assert admitted == [True] * asked + [False] * (50 - asked)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("nodes", "keys", "needs", "packs"),
    [
        ([Machine(8, 2), Machine(8, 6)], "", Needs(1, 1), 8),
        ([Machine(2, 8)], "", Needs(0.25, 1), 8),
        ([Machine(8, 2)], "resources: {gpus: 0.5}", Needs(1, 0.5), 4),
        ([Machine(8, 2)], "resources: {gpus: 0, cpus: 4, memory: 1.5 GiB}", Needs(4, 0, 3 * 2**29), 2),
    ],
)
def test_every_device_gets_a_pack(cluster, write, nodes, keys, needs, packs):
    cluster.nodes = nodes
    write("m.py", "from packs import Toy")
    launch(write("s.yaml", f"trainable: m.py:Toy\nseeds: 16\nparams: {{epochs: 1}}\n{keys}"))
    assert [(job.needs, len(job.runs)) for job in cluster.jobs] == [(needs, 16 // packs)] * packs


@pytest.mark.parametrize(
    "runs", ["seeds: 8", "search: {space: {lr: {low: 0.0, high: 1.0}}, minimize: error, trials: 8}"]
)
def test_with_a_wait_and_a_cap_there_is_work_for_the_nodes_that_an_autoscaler_may_bring(cluster, write, runs):
    cluster.nodes, out = [Machine(1, 1)], []
    cluster.pick = lambda jobs: out.append(len(jobs)) or 0
    write("m.py", "from packs import Toy"), write("s.yaml", f"trainable: m.py:Toy\nparams: {{epochs: 1}}\n{runs}")
    launch(write("cluster.yaml", "cluster: {address: auto, max_gpus: 4, wait: 1h}\nsweeps: [s.yaml]"))
    assert max(out) == 4


def test_needs_above_the_caps_are_refused_even_with_a_wait(cluster, write):
    write("s.yaml", "trainable: catlpn\nresources: {cpus: 4}")
    with pytest.raises(InputError, match=r"s.yaml:2: resources: a run needs 4 CPU cores, .* has max_cpus: 2$"):
        launch(write("cluster.yaml", "cluster: {address: auto, max_cpus: 2, wait: 1h}\nsweeps: [s.yaml]"))


@pytest.mark.parametrize(
    ("sizes", "devices", "parts"), [([8], 3, [3]), ([8, 2], 5, [4, 1]), ([1, 2], 9, [1, 2]), ([4, 4], 1, [1, 1])]
)
def test_the_largest_packs_are_cut_for_new_devices(sizes, devices, parts):
    assert spread(sizes, devices) == parts


def test_the_run_that_crashes_its_pack_is_found_and_no_other_fails():
    for size, culprit in [(1, 0), (2, 1), (7, 3), (64, 0)]:
        recovery, waiting, failed, losses = Recovery(), [list(map(str, range(size)))], [], 0
        while waiting:
            if str(culprit) in (pack := waiting.pop()):
                parts, losses = recovery.parts(pack, "crash", {}, True), losses + 1
                waiting, failed = waiting + cut(pack, parts), failed + ([] if parts else pack)
        assert failed == [str(culprit)] and losses <= 2 + (size - 1).bit_length()


def test_a_pack_stays_whole_through_losses_while_it_makes_progress_or_only_its_nodes_go():
    recovery, pack = Recovery(), ["a", "b"]
    for epoch in range(50):
        assert recovery.parts(pack, "crash", dict.fromkeys(pack, epoch), True) == 1
    recovery = Recovery()
    assert [recovery.parts(pack, "mishap", {}, False) for _ in range(10)] == [1] * 9 + [0]


@pytest.mark.parametrize(("cause", "alone"), [("memory", [1, 0]), ("timeout", [0])])
def test_a_pack_is_cut_at_once_for_memory_or_time(cause, alone):
    assert Recovery().parts(["a", "b"], cause, {}, True) == 2
    recovery = Recovery()
    assert [recovery.parts(["a"], cause, {}, True) for _ in alone] == alone
