"""Seeded random sweeps, each written in many ways, against oracles that work on plain Python values."""

import hashlib
import itertools
import json
import random
from decimal import Decimal

import pytest

from catsweep.search_spaces.identity import run_id
from catsweep.trainables.models.catlpn.config import CatLPNConfig

SEEDS = range(25)
SCALARS = [None, True, False, 0, 1, -3, 1000, 0.0, 1.0, 0.5, 1e-5, -2.5e20, "", "1", "1e-5", "null", "off", "a: b", "é"]


def value(rng, depth=2):
    kind = rng.random() if depth else 1
    if kind < 0.15:
        return [value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind < 0.35:
        return {key: value(rng, depth - 1) for key in rng.sample("pqr", rng.randrange(3))}
    return rng.choice(SCALARS)


class Writer:
    """Writes a value as YAML, choosing at random among spellings, orders of keys, layouts, comments and aliases."""

    def __init__(self, rng):
        self.rng, self.anchors = rng, {}

    def file(self, settings):
        start = self.rng.choice(["", "---\n", "\ufeff", "\ufeff# é\n---\n"])
        return (start + self.block(settings, 0)).replace("\n", self.rng.choice(["\n", "\r\n"])).encode()

    def block(self, mapping, indent):
        text = ""
        for key, item in self.shuffled(mapping):
            text += f"{' ' * indent}{key}:"
            if isinstance(item, dict) and item and self.rng.random() < 0.5:
                text += "\n" + self.block(item, indent + self.rng.choice([1, 2, 4]))
            else:
                text += f" {self.flow(item)}" + self.rng.choice(["\n", "  # note\n", "\n\n"])
        return text

    def shuffled(self, mapping):
        return self.rng.sample(list(mapping.items()), len(mapping))

    def flow(self, item):
        if not isinstance(item, dict | list):
            return self.scalar(item)
        if (key := text_of(item)) in self.anchors and self.rng.random() < 0.7:
            return f"*{self.anchors[key]}" if isinstance(item, list) else f"{{<<: *{self.anchors[key]}}}"
        if isinstance(item, list):
            text = f"[{', '.join(map(self.flow, item))}]"
        else:
            text = f"{{{', '.join(f'{name}: {self.flow(part)}' for name, part in self.shuffled(item))}}}"
        return f"&{self.anchors.setdefault(key, f'a{len(self.anchors)}')} {text}"

    def scalar(self, item):
        if isinstance(item, str):
            bare = [item] if item in ("off", "é") else []
            return self.rng.choice([json.dumps(item), f"'{item}'", *bare])
        if isinstance(item, float):
            plain = format(Decimal(repr(item)), "f")
            return self.rng.choice([repr(item), f"{item:e}", f"{item:.3E}", plain + ("0" if "." in plain else ".")])
        words = {"None": ["null", "~", "NULL"], "True": ["true", "True"], "False": ["false", "FALSE"]}
        return self.rng.choice(words.get(str(item)) or [str(item), f"{item:_}", f"{item:+}"])


def text_of(item):
    return json.dumps(item, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def merged(base, over):
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: merged(base[key], item) if key in base else item for key, item in over.items()}


def random_sweep(rng):
    def some(names):
        return {name: value(rng) for name in rng.sample(names, rng.randint(0, len(names)))}

    return {
        "trainable": "f.py:train",
        "version": "v",
        "seeds": rng.choices(range(5), k=rng.randint(1, 3)),
        "params": some("abcde"),
        "variants": {f"V{i}": some("ab") for i in range(rng.randint(1, 3))},
        "grid": {name: [value(rng) for _ in range(rng.randint(1, 4))] for name in rng.sample("cdf", rng.randint(0, 3))},
    }


def runs_of(sweep):
    return sorted(
        (p.variant, text_of(p.params), run_id(p.config_id, seed)) for p in sweep.points for seed in sweep.seeds
    )


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_any_writing_of_a_sweep_expands_to_its_product_with_the_documented_ids(read, seed):
    rng = random.Random(seed)
    sweep, expected = random_sweep(rng), set()
    for (name, variant), *values in itertools.product(sweep["variants"].items(), *sweep["grid"].values()):
        params = merged(merged(sweep["params"], variant), dict(zip(sweep["grid"], values, strict=True)))
        config = sha(text_of({"params": params, "trainable": "f:train", "version": "v"}))
        expected |= {(name, text_of(params), sha(f"{config}/{own}")) for own in sweep["seeds"]}
    for _ in range(4):
        assert runs_of(read(Writer(rng).file(sweep))) == sorted(expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_models_id_follows_its_values_and_not_where_or_how_they_are_set(read, seed):
    rng = random.Random(seed)
    choices = {
        "beta": [0.0, 1e-5, 2.0],
        "lr": [1.0, 0.01],
        "epochs": [7, 1000],
        "clip_norm": [1.0],
        "composer": [False],
        "architecture": ["attention"],
        "sgd_momentum": [0.5],
    }
    changed = {name: rng.choice(choices[name]) for name in rng.sample(list(choices), rng.randint(1, 4))}

    def config_id(values):
        defaults = CatLPNConfig().model_dump()
        sweep, overrides = {"trainable": "catlpn", "params": {}, "variants": {"V": {}}, "grid": {}}, []
        for name, item in ({name: defaults[name] for name in rng.sample(list(defaults), 5)} | values).items():
            if type(item) in (int, float) and item == int(item):
                item = rng.choice([int, float])(item)
            match rng.choice(["params", "variant", "grid", "set"]):
                case "set":
                    overrides.append(f"params.{name}={Writer(rng).scalar(item)}")
                case "grid":
                    sweep["grid"][name] = [item] * rng.randint(1, 2)
                case place:
                    (sweep["params"] if place == "params" else sweep["variants"]["V"])[name] = item
        (point,) = read(Writer(rng).file(sweep), overrides=overrides).points
        return point.config_id

    (same,) = {config_id(changed) for _ in range(4)}
    others = [config_id({name: changed[name] for name in changed if name != dropped}) for dropped in changed]
    assert len({same, *others}) == len(changed) + 1
