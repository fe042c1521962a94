"""A grid's axes that apply to some variants only, and a grid beside a search."""

import itertools
import random

import pytest

from catsweep.search_spaces import InputError

F = "trainable: f.py:train\n"
TOP_K = F + "variants: {Dense: {}, TopK: {top: true}}\n"


def rows(sweep):
    return [(point.variant, point.params) for point in sweep.points]


def test_axes_apply_where_their_conditions_hold(read):
    rng = random.Random(0)
    for _ in range(25):
        whens = {"a": {}, "b": {"variant": rng.sample("XYZ", 2)}, "c": {"a": [rng.randrange(2)]}}
        whens["d"] = {rng.choice("abc"): [1], "flag": [True]}
        grid = {name: {"values": [0, 1], "when": whens[name]} for name in rng.sample(sorted(whens), 4)}
        variants = {"X": {"flag": True}, "Y": {"flag": False}, "Z": {}}
        expected = []
        for (variant, own), values in itertools.product(variants.items(), itertools.product([0, 1], repeat=4)):
            config = dict(own)
            for (name, when), value in zip(whens.items(), values, strict=True):
                if all((config | {"variant": variant}).get(parent) in wanted for parent, wanted in when.items()):
                    config[name] = value
            expected += [] if (variant, config) in expected else [(variant, config)]
        found = rows(read(F + f"variants: {variants}\ngrid: {grid}".replace("True", "true").replace("False", "false")))
        assert len(found) == len(expected) and all(row in expected for row in found)


def test_elsewhere_a_parameter_keeps_its_own_value_and_its_runs_keep_their_ids(read):
    sweep = read(TOP_K + "params: {k: 99}\ngrid: {k: {values: [4, 8], when: {variant: TopK}}}")
    assert [(variant, params["k"]) for variant, params in rows(sweep)] == [("Dense", 99), ("TopK", 4), ("TopK", 8)]
    assert sweep.axes == ("variant", "k") and not sweep.warnings
    assert sweep.points[0].config_id == read(F + "params: {k: 99}").points[0].config_id
    model = read("extends: catlpn/ablation\ngrid: {lambda_closure: {values: [3, 5], when: {variant: Full}}}")
    assert [params["lambda_closure"] for _, params in rows(model)] == [3, 5, 1, 1, 0, 1]


def test_later_layers_change_the_values_or_drop_the_variant(read):
    text = TOP_K + "grid: {k: {values: [4, 8], when: {variant: TopK}}}"
    assert [params.get("k") for _, params in rows(read(text, overrides=["grid.k.values=[2]"]))] == [None, 2]
    assert [params["k"] for _, params in rows(read(text, overrides=["grid.k.when=null"]))] == [4, 8, 4, 8]
    assert [params["k"] for _, params in rows(read(text, overrides=["params.k=1"]))] == [1, 4, 8]
    dropped = read(text, overrides=["variants.TopK=null"])
    assert rows(dropped) == [("Dense", {})] and not dropped.warnings
    assert read(text, overrides=["grid.k.when.top=false"]).warnings == (
        "grid.k applies to no run, as its `when` never holds.",
    )


def test_only_the_runs_that_there_are_count_towards_the_limit(read):
    axes = {name: {"values": list(range(30)), "when": {"method": name}} for name in "abcdef"}
    assert len(read(F + f"grid: {axes | {'method': list('abcdef')}}").points) == 180
    with pytest.raises(InputError, match="over the limit"):
        read(F + f"seeds: 10000\ngrid: {axes | {'method': list('abcdef')}}")


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("k: {values: [4], when: {variant: topk}}", "grid.k.when.variant: unknown variant 'topk'. Did you mean 'TopK'"),
        ("k: {values: [4], when: {tpo: true}}", "no such parameter. Did you mean 'top'"),
        ("k: {when: {variant: TopK}}", "add the axis's `values`"),
        ("k: {values: [], when: {variant: TopK}}", "is empty"),
        ("k: {values: [4], wen: {variant: TopK}}", "Did you mean 'when'"),
        ("k: {values: [4], when: TopK}", "expected a mapping"),
        ("top: {values: [1], when: {variant: TopK}}", "the variant 'TopK' sets it too"),
        ("a: {values: [1], when: {b: 1}}, b: {values: [1], when: {a: 1}}", "form a cycle"),
    ],
)
def test_a_mistake_is_named(read, grid, message):
    with pytest.raises(InputError, match=f"s.yaml:3: .*{message}" if "grid." not in message else message):
        read(TOP_K + f"grid: {{{grid}}}")


def test_an_axis_cannot_depend_on_what_a_search_chooses(read):
    search = "search: {space: {width: [8, 64]}, maximize: val_loss, trials: 2}"
    with pytest.raises(InputError, match="the search chooses width"):
        read(f"trainable: catlpn\n{search}\ngrid: {{beta: {{values: [0, 1], when: {{width: 64}}}}}}")


def test_a_search_replaces_an_inherited_grid_and_is_repeated_over_its_own(read, write):
    search = "search: {space: {x: [1, 2]}, maximize: score, trials: 2}\n"
    write("base.yaml", TOP_K + "grid: {y: [1, 2, 3]}")
    assert len(read("extends: base.yaml\n" + search).search.regions) == 2
    beside = read("extends: base.yaml\n" + search + "grid: {d: [a, b, a], k: {values: [4, 8], when: {top: true}}}")
    assert [(variant, params["d"], params.get("k"), "y" in params) for variant, params in rows(beside)] == [
        *(("Dense", d, None, False) for d in "ab"),
        *(("TopK", d, k, False) for d in "ab" for k in (4, 8)),
    ]
