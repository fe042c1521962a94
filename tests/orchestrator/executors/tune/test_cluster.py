"""Real Ray clusters, whose nodes have networks and disks of their own, and share only an S3 server."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import declared_gpus
import namespaces
import pandas as pd
import pytest
from commands import CATSWEEP, running, wait_until
from packs import CATLPN, curve, members, train
from s3_server import S3Server

from catsweep.trainables.models.catlpn.model import CatLPN

pytestmark = [
    pytest.mark.ray,
    pytest.mark.slow,
    pytest.mark.skipif(not namespaces.available(), reason="needs to make namespaces"),
]
ROOT = Path(__file__).parents[4]
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true"}

#: Holds a lock on its GPU, in its node's home, for as long as its process has that GPU.
WATCHED = """
    import fcntl, importlib, os, pathlib, time
    from catsweep.trainables.models.catlpn.model import CatLPN
    from parts.marks import mark

    class Watched(CatLPN):
        def evaluate(self, data, config):
            home, gpu = pathlib.Path.home(), os.environ["CUDA_VISIBLE_DEVICES"]
            if not os.getenv("HOLDS_LOCK"):  # a global variable would be put back for each run
                os.environ["HOLDS_LOCK"] = "yes"
                fcntl.flock(os.open(home / f"gpu{gpu}.lock", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
            mark(home / f"gpu{gpu}.seen", importlib.import_module("beside").WORD)
            print("scoring on", home, gpu)
            while (home / "hold").exists() and len((home / f"gpu{gpu}.seen").read_text()) > 4:
                time.sleep(0.1)
            return super().evaluate(data, config)
"""
WHERE = """
    import os, pathlib, socket, time
    def train(config):
        started = time.time()
        (pathlib.Path.home() / "began").touch()
        while (pathlib.Path.home() / "hold").exists():
            time.sleep(0.05)
        time.sleep(config.get("nap", 0))
        return {"started": started, "ended": time.time(), "data": int(open(config["data"]).read())}
"""


@pytest.fixture
def site(tmp_path, write, monkeypatch):
    """A network with an S3 server, and a project folder that only the head can see. Only a launch has credentials."""
    (project := tmp_path / "project").mkdir()
    write("project/where.py", WHERE), write("project/d.txt", "42")
    write("project/s.yaml", "trainable: where.py:train\nseeds: 4\nparams: {data: {file: d.txt}}")
    with namespaces.Network(tmp_path / "hosts") as network, S3Server(network.address, network.prefix) as s3:

        class Site:
            head, bucket = network.host("head"), s3

            def node(self, name, cpus=1, gpus=0, **environment):
                host = network.host(name, hide=[project])
                (host.home / "hold").touch() if (self.head.home / "hold").exists() else None
                host.start_ray(self.head, cpus, gpus, NO_METADATA | environment)
                return host

            def outsider(self):
                return network.host("outsider")

            def describe(self, keys="address: auto", storage="results", sweep="s.yaml"):
                location = s3.uri(storage) if "/" not in storage else storage
                write("project/cluster.yaml", f"cluster: {{{keys}}}\nstorage: {location}\nsweeps: [{sweep}]")

            def launch(self, *options, host=None, **environment):
                command = [CATSWEEP, "launch", "cluster.yaml", *options]
                return (host or self.head).run(command, s3.environment | environment, project)

            def running(self, *options):
                return running(
                    "launch", "cluster.yaml", *options, popen=self.head.popen, env=s3.environment, cwd=project
                )

            def table(self, name, storage="results"):
                table = pd.read_parquet(io.BytesIO(s3.objects(storage)[name]))
                return table.assign(node=table["node"].str.split().str[0]) if "node" in table else table

            def release(self):
                for host in network.hosts:
                    (host.home / "hold").unlink(missing_ok=True)

        yield Site()


def test_three_nodes_with_eight_gpus_finish_a_catlpn_sweep_though_one_is_killed(site, write):
    params = CATLPN | {"epochs": 5}
    write("project/watched.py", WATCHED), write("project/beside.py", "WORD = '.'")
    write("project/parts/marks.py", "def mark(path, word):\n    with path.open('a') as file:\n        file.write(word)")
    sweep = "trainable: watched.py:Watched\nseeds: 8\ngrid: {beta: [0.5, 0.1]}\nresources: {gpus: 1}"
    write("project/s.yaml", f"{sweep}\nparams: {params}\ncheckpoint_every: 0.001s")
    (site.head.home / "hold").touch()
    fit = declared_gpus.environment(None, None, None)
    site.head.start_ray(cpus=2, gpus=3, env=NO_METADATA | fit)
    hosts = [site.head, site.node("second", 2, 3, **fit), site.node("doomed", 2, 2, **fit)]
    site.describe(f"address: {site.head.ray_address}")

    def waiting_gpus():
        return [sum(len(seen.read_text()) > 4 for seen in host.home.glob("gpu*.seen")) for host in hosts]

    with site.running() as launch:
        launch.until(lambda: waiting_gpus() == [3, 3, 2])
        launch.until(
            lambda: len({n.split(".")[0] for n in site.bucket.objects("results") if n.endswith(".ckpt")}) == 16
        )
        assert "training on 6 CPU cores and 8 GPUs in 3 nodes" in launch.said()
        status = site.head.run([CATSWEEP, "status", site.bucket.uri("results")], site.bucket.environment).stdout
        assert ": running" in status and "16 in training" in status

        def said(*command):
            return site.head.run([CATSWEEP, *command], site.bucket.environment).stdout

        launch.until(lambda: said("status", site.bucket.uri("results"), "--sweep", "s").count(" 2/5 ") == 16)
        run_id = said("status", site.bucket.uri("results")).splitlines()[4].split()[0]
        launch.until(lambda: said("logs", site.bucket.uri("results"), run_id).count("scoring on") == 5)
        hosts[2].kill()
        site.release()
        assert launch.wait() == 0, launch.said()
    assert f"its node, doomed ({hosts[2].address}), was lost" in launch.said()

    runs, history = site.table("s/default/runs.parquet"), site.table("s/default/history.parquet")
    assert runs["status"].tolist() == ["done"] * 16
    assert set(zip(runs["node"], runs["gpu"], strict=True)) == {(n, g) for n in ("head", "second") for g in "012"}
    evaluations = sum(len(seen.read_text()) for host in hosts for seen in host.home.glob("gpu*.seen"))
    assert evaluations <= 16 * 5 + 4 * 2  # the four runs of the lost node went on from their checkpoints
    for first in range(0, 16, 2):
        pair = runs[first : first + 2]
        pack = members(
            params, *((seed, {"beta": beta}) for seed, beta in zip(pair["seed"], pair["params_beta"], strict=True))
        )
        for run_id, expected in zip(pair["run_id"], train(CatLPN, pack)[0].values(), strict=True):
            assert history[history["run_id"] == run_id]["metrics_train_loss"].tolist() == pytest.approx(curve(expected))

    written = [*site.bucket.objects("results").values(), launch.said().encode()]
    written += [path.read_bytes() for host in hosts for path in host.temp.rglob("*") if path.is_file()]
    secrets = [site.bucket.environment["AWS_SECRET_ACCESS_KEY"], (site.head.home / ".ray/auth_token").read_text()]
    registry = "import ray.experimental.internal_kv as kv, ray; ray.init(); print([*map(kv._internal_kv_get, {})])"
    written.append(site.head.run([sys.executable, "-c", registry.format("kv._internal_kv_list('')")]).stdout.encode())
    assert b"executors.tune.trial" in written[-1]
    assert not [secret for secret in secrets for content in written if secret.encode() in content]


def test_an_unfit_gpu_is_left_out_though_jobs_share_it(site, write):
    write("project/f.py", declared_gpus.SEES)
    write("project/s.yaml", "trainable: f.py:train\nisolate: false\nseeds: 8\nresources: {gpus: 0.5}")
    gpus = declared_gpus.environment(declared_gpus.FULL, None)
    site.head.start_ray(cpus=2, gpus=2, env=NO_METADATA | gpus)
    site.describe()
    left_out = f"GPU 0 of node head ({site.head.address}) is unusable and will be skipped: {declared_gpus.FULL}."

    result = site.launch()
    assert result.returncode == 0 and left_out in result.stderr and "tried again" not in result.stderr, result.stderr
    assert site.table("s/default/runs.parquet")["metrics_gpu"].tolist() == [1] * 8


def test_a_cluster_that_cannot_serve_is_refused_with_the_reason(site, write, tmp_path):
    def refusal(*options, status=2, **more):
        result = site.launch(*options, **more)
        assert result.returncode == status and "Traceback" not in result.stderr, result.stderr
        return result.stderr

    site.describe()
    assert "finds no Ray cluster" in refusal()
    site.head.start_ray(cpus=1, env=NO_METADATA)
    assert "refuses the token in RAY_AUTH_TOKEN" in refusal(RAY_AUTH_TOKEN="not the right one")
    shortage = "needs 1 CPU core and 2 GPUs on one node of the cluster, and its nodes have 1 CPU core"
    assert f"{shortage}. To wait" in refusal("--set", "resources.gpus=2")
    site.describe("address: auto, wait: 2s")
    assert f"no suitable node joined within 2 s: a run {shortage}" in refusal("--set", "resources.gpus=2", status=1)
    site.describe(f"address: {site.head.address}:6378")
    assert "no Ray cluster answers" in refusal()
    site.describe(f"address: {site.head.ray_address}")
    assert "not a node of the Ray cluster" in refusal(host=site.outsider())

    site.node("diskless")
    site.node("stale", PYTHONPATH=str(another_catsweep(tmp_path)))
    site.describe(storage=str(tmp_path / "project/results"))
    said = refusal()
    assert "node diskless (10.77.0.4) can't reach the storage" in said
    assert "node stale (10.77.0.5) has catsweep 0.0.1" in said
    assert "node head" not in said and not list(tmp_path.glob("hosts/*/home/began"))


def another_catsweep(tmp_path):
    (folder := tmp_path / "other/catsweep-0.0.1.dist-info").mkdir(parents=True)
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: catsweep\nVersion: 0.0.1\n")
    return folder.parent


def edited_catsweep(tmp_path):
    """Other code at the same version."""
    for package in ("analysis", "orchestrator", "search_spaces", "trainables"):
        shutil.copytree(ROOT / package, tmp_path / "edited/catsweep" / package)
    with (tmp_path / "edited/catsweep/trainables/limits.py").open("a") as file:
        file.write("EDITED = True\n")
    return tmp_path / "edited"


@pytest.mark.thorough
def test_nodes_that_join_later_are_checked_and_used_within_the_caps(site, write, tmp_path):
    """The head trains nothing. One pack of all runs starts on the first node, and is cut when more arrive."""
    for name in ("packs.py", "troubled.py"):
        shutil.copy(ROOT / "tests" / name, tmp_path / "project")
    sweep = "trainable: troubled.py:Troubled\nparams: {epochs: 40, nap: 0.1}\ngrid: {name: [a, b, c, d]}"
    write("project/s.yaml", f"{sweep}\ncheckpoint_every: 1h")
    stage = {"STAGE": f"{namespaces.DISK}/home"}
    site.head.start_ray(cpus=0, env=NO_METADATA)
    site.describe("address: auto, wait: 10m")

    def seen(host):
        path = host.home / "seen"
        return [tuple(line.split()[:2]) for line in path.read_text().splitlines()] if path.exists() else []

    with site.running() as launch:
        launch.until(lambda: "waiting up to 10 min 0 s for nodes" in launch.said())
        stale = site.node("stale", PYTHONPATH=str(edited_catsweep(tmp_path)), **stage)
        launch.until(lambda: f"node stale ({stale.address}) has catsweep" in launch.said())
        first = site.node("first", **stage)
        (first.home / "hold").write_text("3")
        launch.until(lambda: ("a", "3") in seen(first))
        second = site.node("second", **stage)
        launch.until(lambda: "now 2 CPU cores in 2 nodes" in launch.said())
        site.release()
        launch.until(lambda: seen(second))
        stale.kill()  # now, so that Ray has noticed by the next launch
        assert launch.wait() == 0, launch.said()
    assert sorted(site.table("s/default/runs.parquet")["node"]) == ["first"] * 2 + ["second"] * 2
    assert sorted(seen(first) + seen(second)) == sorted((name, str(e)) for name in "abcd" for e in range(1, 41))
    assert not seen(stale)

    write("project/s.yaml", "trainable: where.py:train\nseeds: 6\nparams: {data: {file: d.txt}, nap: 0.5}")
    site.describe("address: auto, max_cpus: 1", "capped")
    wait_until(lambda: site.launch().returncode == 0)
    runs = site.table("s/default/runs.parquet", "capped").sort_values("metrics_started")
    assert (runs["metrics_started"].values[1:] >= runs["metrics_ended"].values[:-1]).all()
    assert set(runs["metrics_data"]) == {42}


@pytest.mark.thorough
def test_rays_autoscaler_brings_nodes_from_none_up_to_the_cap(site, write):
    """Its provider is Ray's own for tests, which starts each node as processes on the head."""
    head, fake = site.head, "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    head_id, store = "f" * 51 + "0" * 5, 90 * 2**20
    provider = {"type": "external", "module": fake, "head_node_id": head_id, "launch_multiple": True}
    provider |= dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True)
    kinds = {"ray.head.default": ({"CPU": 0}, 0), "gpu": ({"CPU": 1, "GPU": 1, "object_store_memory": store}, 3)}
    types = {kind: {"resources": has, "node_config": {}, "max_workers": most} for kind, (has, most) in kinds.items()}
    config = {"cluster_name": "test", "provider": provider, "max_workers": 3, "available_node_types": types}
    commands = ["initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
    config |= {f"{kind}_commands": [] for kind in commands} | {"head_node_type": "ray.head.default", "file_mounts": {}}
    (head.home / "scaling.json").write_text(json.dumps(config | {"cluster_synced_files": []}))
    settings = dict.fromkeys(["AUTOSCALER_UPDATE_INTERVAL_S", "RAY_FAKE_CLUSTER", "RAY_enable_autoscaler_v2"], "1")
    settings |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], head_id)
    start = [namespaces.RAY, "start", "--head", "--num-cpus=0", "--include-dashboard=false"]
    start += [f"--object-store-memory={store}", f"--autoscaling-config={namespaces.DISK}/home/scaling.json"]
    assert head.run(start, NO_METADATA | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).returncode == 0

    (head.home / "hold").touch()
    site.describe("address: auto, wait: 2m, max_gpus: 2")
    with site.running("--set", "resources.gpus=1") as launch:
        launch.until(lambda: "now 2 CPU cores and 2 GPUs in 2 nodes" in launch.said())
        site.release()
        assert launch.wait() == 0, launch.said()
    assert len(head.pids("raylet/raylet --")) == 3


@pytest.mark.thorough
def test_the_idle_workers_of_a_lost_node_fail_no_run(site, write):
    """Its 11 runs start together, so that each has a process, and all but one end."""
    code = """
        import pathlib, socket, time
        def train(config):
            (pathlib.Path.home() / f"up{config['seed']}").touch()
            while socket.gethostname() == "doomed":
                if config["seed"] and len([*pathlib.Path.home().glob("up*")]) == 11:
                    break
                time.sleep(0.2)
            return 1
    """
    write("project/f.py", code), write("project/s.yaml", "trainable: f.py:train\nseeds: 11")
    site.head.start_ray(cpus=0, env=NO_METADATA)
    doomed = site.node("doomed", 11)
    site.describe()
    with site.running() as launch:
        launch.until(lambda: any(name.startswith("_records/") for name in site.bucket.objects("results")))
        launch.until(lambda: len(doomed.pids("ray::ImplicitFunc.train")) == 1)
        doomed.kill()
        site.node("spare")
        assert launch.wait() == 0, launch.said()
    assert site.table("s/default/runs.parquet")["node"][0] == "spare"


@pytest.mark.thorough
def test_a_killed_launch_frees_the_cluster_and_sigterm_works_though_the_head_has_gone(site, write):
    site.head.start_ray(cpus=0, env=NO_METADATA)
    (site.head.home / "hold").touch()
    node = site.node("only")
    site.describe()
    for number, status in [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 143)]:
        with site.running() as launch:
            launch.until((node.home / "began").exists)
            if number == signal.SIGTERM:  # as when a scheduler ends a whole job
                os.kill(site.head.pids("gcs_server --")[0], signal.SIGKILL)
            launch.send_signal(number)
            assert launch.wait() == status
        (node.home / "began").unlink()
        wait_until(lambda: not site.head.pids("tune.experiment"))
    assert "again to resume" in launch.said() and "Traceback" not in launch.said()
