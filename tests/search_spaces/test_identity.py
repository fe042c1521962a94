import hashlib

import pytest

from catsweep.orchestrator.lookup import find
from catsweep.search_spaces.cluster import read_request
from catsweep.search_spaces.identity import config_id, run_id

CLEAN = "trainable: catlpn\nparams: {lr: 0.00001, epochs: 1000}\nvariants: {A: {beta: 1.0}}\n"


def ids(sweep):
    return [point.config_id for point in sweep.points]


def test_an_id_is_the_documented_hash():
    text = '{"params":{"a":0.001,"b":[1,"β",null]},"trainable":"m:train","version":"3"}'
    config = hashlib.sha256(text.encode()).hexdigest()[:16]
    assert config_id("m:train", "3", {"b": [1, "β", None], "a": 1e-3}, {}) == config
    assert run_id(config, 4) == hashlib.sha256(f"{config}/4".encode()).hexdigest()[:16]


@pytest.mark.parametrize(
    ("name", "profile", "expected"),
    [
        ("catlpn/ablation", "quick", "d3f0d9ed563f0ae6"),
        ("catlpn/ablation", "paper", "7304f7136a8691fd"),
        ("renderer/generalization", "quick", "5b0891dcd75e71d3"),
        ("renderer/generalization", "paper", "413cab75c12d46f3"),
    ],
)
def test_the_shipped_sweeps_keep_their_run_ids(name, profile, expected):
    """If this fails, users' stored runs would train again. A new parameter needs the mark `Neutral`."""
    assert run_id(ids(read_request(name, find, profile=profile).sweeps[0])[0], 0) == expected


@pytest.mark.parametrize(
    "text",
    [
        "variants: {B: {beta: 1}}\nparams: {epochs: 1e3, lr: 1e-5}\ntrainable: catlpn",
        CLEAN.replace("0.00001", "1.0E-5, width: 256, lambda_assoc: 1, clip_norm: null, weight_decay: -0.0"),
        "\ufeff---\r\n# é\r\n" + CLEAN.replace("\n", "  # note\r\n"),
        "trainable: catlpn\nparams: &p {lr: 1e-5, beta: 5}\nvariants: {A: {<<: [{epochs: 1_000}, *p], beta: 1}}",
        "_shared: &p {lr: 1e-5}\n\t\n\t# note\ntrainable: catlpn\nparams: {<<: *p, epochs: 1000, beta: 1}",
        CLEAN + "seeds: [0,1,2,\n  3,4]",
        "trainable: catlpn\nname: other\nseeds: 9\ngrid: {beta: 1, lr: [1e-5, 0.00001], epochs: [1000]}",
    ],
)
def test_spelling_does_not_change_an_id(read, text):
    assert ids(read(text)) == ids(read(CLEAN))


def test_set_gives_the_same_id_as_the_file(read):
    overrides = ["params.lr=1e-5", "params.epochs=1000", "params.beta=1"]
    assert ids(read("trainable: catlpn", overrides=overrides)) == ids(read(CLEAN))


def test_a_parameter_added_later_changes_no_id_at_its_neutral_value(read, write):
    model = """
        from typing import Annotated
        from packs import Toy, ToyConfig
        from catsweep.trainables import Neutral
        class Config(ToyConfig):
            {field}
        class Model(Toy):
            config_class = Config
    """
    sweep = "trainable: m.py:Model\nversion: 1\n"
    write("m.py", model.format(field="pass"))
    before = ids(read(sweep))
    write("m.py", model.format(field="gain: Annotated[float, Neutral(1.0)] = 2"))
    after = ids(read(sweep + "grid: {gain: [1, 2]}"))
    assert after[:1] == before != after[1:]


def test_a_data_file_counts_by_its_content_alone(read, write):
    write("a.csv", "1"), write("other/b.txt", "1"), write("c.csv", "2")
    a, b, c = (
        ids(read(f"trainable: f.py:train\nparams: {{data: [{{file: {name}}}]}}"))
        for name in ("a.csv", "other/b.txt", "c.csv")
    )
    assert a == b != c
