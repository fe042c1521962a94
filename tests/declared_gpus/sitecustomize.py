"""Python imports this as it starts. It stands in for `gpu_fitness`, and notes each GPU that is tried in TRIED_GPUS."""

import json
import os
import sys


def gpu_problem():
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return json.loads(os.environ["DECLARED_GPUS"])[int(gpu)]


def examine():
    with open(os.environ.get("TRIED_GPUS", os.devnull), "a") as file:
        print(os.environ["CUDA_VISIBLE_DEVICES"], file=file)
    yield gpu_problem()


def allotted_gpu():
    import torch

    assert gpu_problem() is None, "an unfit GPU has got work"
    return torch.device("cpu")


sys.modules["catsweep.trainables.gpu_fitness"] = sys.modules[__name__]
