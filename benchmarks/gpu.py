"""Times training steps on one GPU, and then runs the tests that need one. It needs neither Ray nor a network.

    python benchmarks/gpu.py [MODEL...] [--rounds 3] [--seconds 1] [--minutes 9] [--out gpu.jsonl] [--cpu]

Packs race plain loops that have the GPU alone or share it. The default models are:

    model                          runs in a pack  plain processes that share the GPU
    catlpn, at the paper's size    64              1, 4, 8 or 12
    renderer, at the paper's size  5               1 or 2
    sae, gan and diffusion         128             1, 4, 8 or 12

A pack is timed with and without torch.compile. The plain loop is also timed in a CUDA graph, in one process and in two.

Every contender is set up first, in processes of its own. They then take turns to train for a second while the others
sleep. Each time is that of one run's step, without set-up and evaluation. A ratio is taken within a round, against the
number of plain processes that shares the GPU best without a graph.

The tests are those marked `cuda`, except the ones that start Ray or compile every idiom.

Each measurement is appended to --out at once. After --minutes the script stops, and says what is left. It fails if a
test fails or time runs out, or if a contender couldn't be timed, other than a plain loop in a CUDA graph.
"""

import argparse
import json
import sys
import time
from contextlib import closing
from pathlib import Path

import torch
from gpu_checks import run_checks
from gpu_race import Race
from trainees import MODELS

DEFAULT_MODELS = "catlpn", "renderer", "sae", "gan", "diffusion"
#: For the processes to end, and the last lines to be written.
SPARE_SECONDS = 10


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of a contender's turn")
    parser.add_argument("--minutes", type=float, default=9.0, help="the time limit of the whole script")
    parser.add_argument("--out", type=Path, default=Path("gpu.jsonl"))
    parser.add_argument("--cpu", action="store_true", help="try the benchmark itself, on the CPU and at tiny sizes")
    options = parser.parse_args()
    if unknown := [name for name in options.models if name not in MODELS]:
        parser.error(f"there is no model {unknown[0]}. The models are {', '.join(MODELS)}.")
    if options.rounds < 1 or options.seconds <= 0 or options.minutes <= 0:
        parser.error("--rounds, --seconds and --minutes must be above 0")
    if not (options.cpu or torch.cuda.is_available()):
        parser.error("PyTorch finds no GPU. `catsweep doctor` says why, and --cpu tries the benchmark without one.")
    return options


def main() -> int:
    options = read_options()
    deadline = time.monotonic() + 60 * options.minutes - SPARE_SECONDS
    device = torch.device("cpu" if options.cpu else "cuda:0")
    name = "no GPU, so these are not GPU timings" if options.cpu else f"one {torch.cuda.get_device_name()}"
    machine = f"{name}; {torch.cpu.get_capabilities()['cpu_name']}; torch {torch.__version__}"
    print(machine, flush=True)
    with options.out.open("a", encoding="utf-8") as out:

        def record(**figure: object) -> None:
            print(json.dumps(figure), file=out, flush=True)

        record(machine=machine)
        with closing(Race(options.models or DEFAULT_MODELS, device, deadline, record)) as race:
            race.set_up()
            is_whole = race.run(options.rounds, options.seconds)
        has_passed = options.cpu or run_checks(deadline - time.monotonic(), record)
    return 0 if is_whole and has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
