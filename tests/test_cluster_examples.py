"""What can be checked of examples/clusters without a cloud, Slurm or Kubernetes."""

import json
import os
import re
import shlex
import signal
import subprocess
import time
import tomllib
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path, PurePosixPath

import jsonschema
import pytest
import yaml

from catsweep.orchestrator import launch

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples" / "clusters"
SBATCH = EXAMPLES / "slurm" / "launch.sbatch"


def read(name):
    return yaml.safe_load((EXAMPLES / name).read_text())


@pytest.mark.parametrize("example", ["ray_up", "slurm", "kuberay"])
def test_each_cluster_file_plans_runs(example, tmp_path):
    assert launch(EXAMPLES / example / "cluster.yaml", dry_run=True, storage=tmp_path).wanted > 0


@pytest.mark.parametrize("example", ["ray_up", "kuberay"])
def test_a_cluster_that_starts_without_gpus_asks_and_waits_for_them(example):
    file = read(f"{example}/cluster.yaml")
    assert "wait" in file["cluster"]
    assert file["storage"].startswith("s3://")
    assert {read(f"{example}/{sweep}")["resources"]["gpus"] for sweep in file["sweeps"]} == {1}


def test_the_aws_file_fits_rays_schema_and_broken_copies_do_not():
    if f"ray=={version('ray')}" not in (ROOT / "constraints.txt").read_text().splitlines():
        pytest.skip("the example installs the Ray of constraints.txt, and this is another")
    schema = json.loads((files("ray") / "autoscaler" / "ray-schema.json").read_text())
    aws = read("ray_up/aws.yaml")
    jsonschema.validate(aws, schema)
    for mistake in [{"auth_mode": "password"}, {"storage": "results"}, {"available_node_types": {"gpu": {}}}]:
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(aws | mistake, schema)


def test_the_aws_file_agrees_with_its_cluster_file():
    aws = read("ray_up/aws.yaml")
    head, gpu = (aws["available_node_types"][name] for name in (aws["head_node_type"], "gpu"))
    assert aws["auth_mode"] == "token"
    assert head["resources"] == {"CPU": 0}
    assert gpu["min_workers"] == 0
    assert "IamInstanceProfile" in gpu["node_config"]
    most = min(aws["max_workers"], gpu["max_workers"]) * gpu["resources"]["GPU"]
    assert most == read("ray_up/cluster.yaml")["cluster"]["max_gpus"]
    (clone,) = aws["file_mounts"]
    assert f"-c {clone}/constraints.txt -e {clone} " in aws["setup_commands"][-1]
    commands = [command for key, value in aws.items() if key.endswith("_commands") for command in value]
    subprocess.run(["bash", "-n"], input="\n".join(commands), text=True, check=True)


def test_the_rayjob_agrees_with_the_constraints_its_cluster_file_and_its_instructions():
    job = read("kuberay/rayjob.yaml")["spec"]
    cluster = job["rayClusterSpec"]
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text().splitlines()
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["enableInTreeAutoscaling"]

    (group,) = cluster["workerGroupSpecs"]
    pod = cluster["headGroupSpec"]["template"]["spec"]
    (head,), (worker,) = pod["containers"], group["template"]["spec"]["containers"]
    assert (head["image"], head["envFrom"]) == (worker["image"], worker["envFrom"])
    most = group["maxReplicas"] * worker["resources"]["limits"]["nvidia.com/gpu"]
    assert most == read("kuberay/cluster.yaml")["cluster"]["max_gpus"]

    (mount,), (volume,) = head["volumeMounts"], pod["volumes"]
    assert mount["name"] == volume["name"]
    assert shlex.split(job["entrypoint"]) == [
        "catsweep",
        "launch",
        str(PurePosixPath(mount["mountPath"], "cluster.yaml")),
    ]

    page = (EXAMPLES / "kuberay" / "rayjob.yaml").read_text()
    assert f"create secret generic {head['envFrom'][0]['secretRef']['name']} " in page
    (config_map,) = re.findall(f"create configmap {volume['configMap']['name']} (.*)", page)
    assert re.findall(r"--from-file=(\S+)", config_map) == ["cluster.yaml", *read("kuberay/cluster.yaml")["sweeps"]]


def test_the_image_holds_what_the_package_is_built_from():
    dockerfile = (EXAMPLES / "kuberay" / "Dockerfile").read_text()
    copied = {name for names in re.findall(r"^COPY (.*) \S+$", dockerfile, re.MULTILINE) for name in names.split()}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = project["tool"]["setuptools"]["package-dir"].values()
    assert copied == {"pyproject.toml", "constraints.txt", project["project"]["readme"], *folders}
    assert "-c constraints.txt . 'ray[default]'" in dockerfile


def test_the_image_finds_the_driver_that_gke_mounts():
    settings = dict(re.findall(r"^ENV (\w+)=(.*)$", (EXAMPLES / "kuberay" / "Dockerfile").read_text(), re.MULTILINE))
    assert settings["LD_LIBRARY_PATH"] == "/usr/local/nvidia/lib64"
    assert settings["PATH"].split(":") == ["$PATH", "/usr/local/nvidia/bin"]


def test_the_sbatch_script_parses_and_ends_no_process_by_name():
    subprocess.run(["bash", "-n", SBATCH], check=True)
    assert not re.search("ray stop|pkill|killall", SBATCH.read_text())


# Stand-ins for what the sbatch script calls. They note what happens to them in the file `events`.
STAND_INS = {
    "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    "scontrol": 'echo "scontrol $*" >> events',
    "python": "exit 1",
    "ray": """
        [[ $HEAD_FAILS ]] && exit 1
        trap 'echo ray ended >> events; exit' TERM
        echo "$RAY_AUTH_TOKEN $*" >> nodes
        for word; do [[ $word == --temp-dir=* ]] && echo head:1234 > "${word#*=}/ray_current_cluster"; done
        for _ in {1..400}; do sleep 0.05; done
    """,
    "catsweep": """
        trap 'sleep 0.2; echo launch saved >> events; exit 143' TERM
        for _ in {1..400}; do (($(wc -l < nodes) == 2)) && break; sleep 0.05; done
        echo "$* at $RAY_ADDRESS" >> events
        [[ $STATUS ]] && exit "$STATUS"
        for _ in {1..400}; do sleep 0.05; done
    """,
}


@pytest.fixture
def job(write, tmp_path):
    """Runs the script as a job of two nodes, and returns its exit status and the events."""
    for name, text in STAND_INS.items():
        write(f"bin/{name}", f"#!/usr/bin/env bash\n{text}\n").chmod(0o755)
    events = write("events", "")
    slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "SLURM_CPUS_PER_TASK": "3", "SLURM_GPUS_ON_NODE": "2"}
    slurm |= {"SLURMD_NODENAME": "head", "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}

    def job(send=None, **variables):
        with subprocess.Popen(["bash", SBATCH, "my file.yaml"], env=slurm | variables) as process:
            if send:
                while not events.read_text() and process.poll() is None:
                    time.sleep(0.02)
                process.send_signal(send)
            return process.wait(), events.read_text().splitlines()

    return job


LAUNCHED, RAY_ENDED = "launch my file.yaml at head:1234", ["ray ended"] * 2


def test_the_job_gives_ray_its_allocation_and_ends_with_the_launchs_status(job):
    assert job(STATUS="2") == (2, [LAUNCHED, *RAY_ENDED])
    (token, head), (same, worker) = (line.split(" ", 1) for line in Path("nodes").read_text().splitlines())
    assert token == same and len(token) == 64
    assert "--head" in head and "--address=head:1234" in worker
    for arguments in head, worker:
        assert "--num-cpus=3 --num-gpus=2" in arguments
        assert token not in arguments
        assert not Path(re.search(r"--temp-dir=(\S+)", arguments)[1]).exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "restarts", "then"),
    [(signal.SIGTERM, "0", []), (signal.SIGUSR1, "0", ["scontrol requeue 7"]), (signal.SIGUSR1, "10", [])],
)
def test_a_signal_stops_the_launch_before_ray(job, send, restarts, then):
    assert job(send, SLURM_RESTART_COUNT=restarts) == (143, [LAUNCHED, "launch saved", *RAY_ENDED, *then])


def test_the_job_fails_if_the_head_does(job, capfd):
    assert job(HEAD_FAILS="1") == (1, [])
    assert "see ray-7.log" in capfd.readouterr().err
