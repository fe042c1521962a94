"""A sweep as a dict. The oracle is the same sweep as a file."""

import copy
import enum
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from catsweep.orchestrator import launch
from catsweep.orchestrator.lookup.python_sweeps import read_mapping
from catsweep.search_spaces import InputError
from catsweep.trainables.models.catlpn.model import CatLPN


class Kind(enum.StrEnum):
    WIDE = "wide"


class Loss(enum.Enum):
    L1 = "l1"


@pytest.fixture(autouse=True)
def function(write):
    write("f.py", "def train(config):\n    return {'y': len(repr(config))}")


def test_a_dict_names_the_runs_of_the_equal_file_and_stays_as_it_was(write):
    write("data.txt", "1")
    file = """
        trainable: f.py:train
        seeds: [3, 4]
        params: {a: "1e-3", b: "null", c: null, d: true, e: wide, f: [1, 2], g: {file: data.txt}, h: 0.0, i: "a,b"}
        grid: {lr: [0.1, 1.0], n: [0, 2]}
        variants: {1: {k: 2}, other: {k: 0.5}}
        """
    params = {"a": "1e-3", "b": "null", "c": None, "d": np.True_, "e": Kind.WIDE, "f": (1, 2)}
    sweep = {
        "trainable": "f.py:train",
        "seeds": range(3, 5),
        "params": params | {"g": {"file": Path("data.txt")}, "h": -0.0, "i": "a,b"},
        "grid": {"lr": np.logspace(-1, 0, 2), "n": torch.arange(0, 4, 2)},
        "variants": {1: {"k": np.int64(2)}, "other": {"k": np.float32(0.5)}},
    }
    before = repr(copy.deepcopy(sweep))
    assert launch(write("s.yaml", file), no_ray=True).trained == 16
    assert launch(sweep, no_ray=True).stored == 16
    ours, theirs = (pd.read_parquet(f"results/{name}/default/runs.parquet") for name in ("train", "s"))
    assert ours.run_id.tolist() == theirs.run_id.tolist()
    assert repr(sweep) == before


LOOP = {}
LOOP["again"] = LOOP


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"grid": {"loss": list(Loss)}}, "grid.loss: the enum member Loss.L1 would reach the function as 'l1'"),
        ({"params": {"clip": math.inf}}, "params.clip: inf is not a finite number"),
        ({"grid": {"x": np.array([1, np.nan])}}, "grid.x: nan is not a finite number"),
        ({"params": {"act": torch.nn.ReLU()}}, "params.act: an object of the class ReLU can't be.*Give it a name"),
        ({"grid": {"act": [torch.relu]}}, "grid.act: the function relu can't be"),
        ({"params": {"score": len}}, "params.score: the function len can't be"),
        ({"grid": {"x": {1, 2}}}, "grid.x: .*sorted"),
        ({"grid": {"x": range(10**12)}}, "grid.x: has over 150,000 values"),
        ({"params": {"weights": {0: 1.0}}}, "params.weights.0: the key 0 would reach the function as text"),
        ({"variants": {1: {}, "1": {}}}, "variants.1: repeated key"),
        ({"params": {(1, 2): 0}}, "params: a key must be text or a number"),
        ({"params": LOOP}, "params.again.*contains itself"),
        ({"grids": {}}, "grids: unknown key. Did you mean 'grid'"),
        ({"trainable": torch.nn.ReLU()}, "trainable: this is an instance of ReLU, but each run builds its own"),
    ],
)
def test_a_mistake_is_named_by_its_key(keys, message):
    with pytest.raises(InputError, match=f"^the dict: {message}"):
        launch({"trainable": "f.py:train"} | keys, dry_run=True)


def test_objects_are_replaced_and_names_given_in_profiles_and_nested_sweeps():
    first = {"profiles": {"quick": {"trainable": CatLPN}}}
    second = {"name": "mine", "trainable": "f.py:train", "params": {"start": {"weights_of": first}}}
    read = read_mapping({"sweeps": [first, second, "other.yaml"]})[0].root.plain()
    expected = {"name": "CatLPN", "profiles": {"quick": {"trainable": "catlpn"}}}
    assert read == {"sweeps": [expected, second | {"params": {"start": {"weights_of": expected}}}, "other.yaml"]}
