"""What `search`, `stop` and `select` mean, and their mistakes."""

import hashlib
import itertools

import pytest

from catsweep.search_spaces import InputError

C = "trainable: catlpn\n"
GOAL = "maximize: val_chain_acc_2, trials: 4"
BETA = "beta: {low: 1e-4, high: 0.1, log: true}"


def search(space=BETA, keys=GOAL):
    return f"{C}search:\n  space: {{{space}}}\n" + "".join(
        f"  {key}\n" for key in keys.split("; " if ";" in keys else ", ")
    )


def configs(sweep, count=300):
    (region,) = sweep.search.regions
    return [region.point(position).params for position in itertools.islice(region.shuffled(0), count)]


@pytest.mark.parametrize(
    ("text", "place", "advice"),
    [
        (search("beta: {low: 0, high: 0.1, log: true}"), "3: search.space.beta.low", "as in low: 0.0001"),
        (search("beta: {low: 0.1, high: 1e-3}"), "3: search.space.beta.low", "Write {low: 1e-3, high: 0.1}"),
        (search("beta: {low: 1, high: 1}"), "3: search.space.beta.low", "write beta: [1]"),
        (search("beta: {low: 0, high: 1, step: 0.3}"), "3: search.space.beta.step", "high: 0.9 or high: 1.2"),
        (search("beta: {low: 0, high: 1, step: 0}"), "3: search.space.beta.step", "above 0"),
        (search("beta: {low: 1, high: 8, step: 1, log: true}"), "3: search.space.beta.step", "list choices"),
        (search("beta: {low: 0}"), "3: search.space.beta", "both ends"),
        (search("beta: {min: 0, high: 1}"), "3: search.space.beta.min", "unknown key"),
        (search("beta: {low: a, high: 1}"), "3: search.space.beta.low", "expected a number"),
        (search("beta: {low: 0, high: 1, choices: [1]}"), "3: search.space.beta.", "not both"),
        (search("beta: {low: -1, high: 1}"), "3: search.space.beta", "greater than or equal to 0"),
        (search("beta: []"), "3: search.space.beta", "is empty"),
        (search("bta: [1]"), "3: search.space.bta", "Did you mean 'beta'"),
        (search("seed: [1, 2]"), "3: search.space.seed", "not a parameter"),
        (search("width: {low: 8, high: 9, step: 0.5}"), "3: search.space.width", "valid integer"),
        (search("width: {low: 8.5, high: 19}"), "3: search.space.width.low", "valid integer"),
        (search("beta: {choices: [1], when: {composr: true}}"), "3: search.space.beta.when.composr", "'composer'"),
        (search("beta: {choices: [1], when: {composer: false}}"), "3: search.space.beta", "never holds"),
        (search("width: [8], beta: {choices: [1], when: {width: 9}}"), "3: search.space.beta.when", "one of 8"),
        (search(f"{BETA}, lr: {{choices: [1], when: {{beta: 0.01}}}}"), "3: search.space.lr.when", "continuous range"),
        (search("lr: {choices: [1], when: {variant: defualt}}"), "3: search.space.lr.when.variant", "'default'"),
        (search("lr: {choices: [1], when: {lr: 1}}"), "3: search.space.lr", "cycle"),
        (search(""), "2: search", "add a `space`"),
        (search(keys="trials: 4"), "2: search", "add `maximize` or `minimize`"),
        (search(keys="minimize: val_loss"), "2: search", "add `trials`"),
        (search(keys="minimize: val_los, trials: 4"), "4: search.minimize", "Did you mean 'val_loss'"),
        (search(keys=f"{GOAL}, minimize: val_chain_acc_2"), "6: search.minimize", "an objective already"),
        (search(keys=f"{GOAL}, sampler: tep"), "6: search.sampler", "Did you mean 'tpe'"),
        (search(keys=f"{GOAL}, repeatable: yes"), "6: search.repeatable", "true or false"),
        (search(keys=f"{GOAL}, confirm: 3"), "6: search.confirm", "expected a mapping"),
        (search(keys=f"{GOAL}, pruner: halving"), "6: search.pruner", "min_epochs: 3"),
        (search(keys=f"{GOAL}, pruner: {{min_epochs: 300}}"), "6: search.pruner.min_epochs", "Write min_epochs: 33"),
        (
            search(keys=f"{GOAL}, minimize: val_kl, pruner: {{min_epochs: 3}}"),
            "7: search.pruner",
            "require: {val_kl: {max: VALUE}}",
        ),
        (search(keys=f"{GOAL}, require: {{val_kl: 3}}"), "6: search.require.val_kl", "{min: 0.9}"),
        (search(keys=f"{GOAL}, require: {{val_k: {{min: 3}}}}"), "6: search.require.val_k", "Did you mean 'val_kl'"),
        (search() + "grid: {beta: [1, 2]}", "3: search.space.beta", "to the grid or to the search"),
        (search() + "variants: {A: {beta: 1}}", "3: search.space.beta", "belongs to the variants or to the search"),
        (search() + "tables: [{where: {beta: 1}}]", "6: tables.where.beta", "the search chooses beta"),
        (search() + "tables: [{columns: beta}]", "6: tables.columns", "the search chooses beta"),
        (search() + "profiles: {a: {}, b: {search: {space: {beta: {low: 0}}}}}", "6: profiles.b.search", "logarithm"),
        (C + "stop: {minimize: val_loss}", "2: stop", "add `patience`"),
        (search() + "trials: 9", "6: trials", "belongs under `search`"),
        ("extends: catlpn/beta_search\nsearch: {space: {beta: {low: 0}}}", "2: search.space.beta.low", "log: false"),
        (C + "seeds: [1, 1000003]", "2: seeds", "reserved for confirming"),
        (C + "stop: {patience: 3}", "2: stop", "name one metric"),
        (C + "select: {minimize: val_loss, maximize: val_kl}", "2: select", "name one metric"),
        (C + "select: {minimize: val_los}", "2: select.minimize", "Did you mean 'val_loss'"),
        (C + "select: val_loss", "2: select", "{minimize: val_loss}"),
    ],
)
def test_a_mistake_gets_its_line_and_what_to_write(read, text, place, advice):
    with pytest.raises(InputError) as error:
        read(text)
    assert str(error.value).startswith(f"s.yaml:{place}") and advice in str(error.value)


def test_a_range_has_the_type_of_its_parameter_and_for_a_function_that_of_its_ends(read):
    typed = configs(read(search("beta: {low: 0, high: 1}, width: {low: 1e1, high: 1e2, log: true}")))
    assert len({c["beta"] for c in typed}) > 250 and {type(c["width"]) for c in typed} == {int}
    text = (
        "trainable: f.py:train\nsearch: {space: {a: {low: 1, high: 3}, b: {low: 1, high: 3.0}}, minimize: y, trials: 1}"
    )
    plain = configs(read(text))
    assert {c["a"] for c in plain} == {1, 2, 3} and {type(c["b"]) for c in plain} == {float}


@pytest.mark.parametrize(
    ("low", "high", "log"), [(1e-9, 1, True), (1000, 1000.001, True), (-1e-7, 1e-7, False), (0, 1e9, False)]
)
def test_values_of_a_range_are_short_but_stay_apart_and_inside(read, low, high, log):
    space = f"{{x: {{low: {float(low)}, high: {float(high)}, log: {log}}}}}"
    values = [
        c["x"] for c in configs(read(f"trainable: f.py:train\nsearch: {{space: {space}, minimize: y, trials: 1}}"))
    ]
    assert len(set(values)) > 285 and low <= min(values) and max(values) <= high
    assert max(len(repr(value)) for value in values) <= 13


def test_a_stored_config_is_found_at_its_position_and_one_outside_is_not(read):
    space = (
        "beta: {low: 0, high: 1, step: 0.1}, composer: [true, false], lr: {low: 1e-3, high: 1, when: {composer: true}}"
    )
    (region,) = read(search(space)).search.regions
    for position in itertools.islice(region.shuffled(1), 50):
        point = region.point(position)
        assert region.locate(point.config_id, point.params) == position
    for params in [
        "beta: 0.15",
        "beta: 1.1",
        "beta: 0, lr: 2",
        "beta: 0, composer: false, lr: 0.5",
        "beta: 0, width: 8",
    ]:
        (point,) = read(f"{C}params: {{{params}}}").points
        assert region.locate(point.config_id, point.params) is None


def test_a_condition_may_name_what_the_variants_set(read):
    text = (
        search("lr: [1], lambda_assoc: {choices: [2], when: {composer: true}}")
        + "variants: {A: {}, B: {composer: false}}"
    )
    assert [point.params["lambda_assoc"] for point in read(text).points] == [2, 1]


def test_what_only_extends_a_search_keeps_its_log(read):
    def key(text, *overrides):
        found = read(text, overrides=overrides).search
        return found.keys(found.regions[0])[-1]

    base = search(f"{BETA}, lr: [1, 2]")
    same = ["search.trials=9", "seeds=7", "search.confirm.top=2", "search.batch=3", "params.width=256", "search.seed=0"]
    assert {key(base, change) for change in same} == {key(base)} == {key(search(f"lr: [1.0, 2], {BETA}"))}
    other = [
        "search.seed=1",
        "params.width=8",
        "search.space.beta.high=1",
        "search.sampler=qmc",
        "select.minimize=val_kl",
    ]
    assert len({key(base), *(key(base, change) for change in other)}) == 6


def test_a_search_takes_the_place_of_an_inherited_grid_and_null_takes_a_part_away(read, write):
    write("grid.yaml", C + "grid: {lr: [1, 2]}")
    assert read(search().replace(C, "extends: grid.yaml\n")).search.parameters == ("beta",)
    write("base.yaml", search(f"{BETA}, lr: [1]", f"{GOAL}, pruner: {{min_epochs: 1}}"))
    changed = read("extends: base.yaml\nsearch: {space: {lr: null}, pruner: null}").search
    assert (changed.parameters, changed.pruner) == (("beta",), None)
    assert read("extends: base.yaml\nsearch: null").search is None
    with pytest.raises(InputError, match=r"no effect, as base\.yaml:3 searches it"):
        read("extends: base.yaml\nparams: {lr: 3}")
    with pytest.raises(InputError, match="no effect, as the search sets it"):
        read("extends: base.yaml", overrides=["params.lr=3"])


def test_stop_and_select_are_part_of_an_id_where_they_are_set(read):
    sweep = "trainable: f.py:train\nversion: 1\n"
    (point,) = read(sweep + "stop: {patience: 5, min_delta: 0, minimize: a}\nselect: {maximize: b}").points
    rules = '"select":{"maximize":"b"},"stop":{"minimize":"a","patience":5}'
    text = '{"params":{},' + rules + ',"trainable":"f:train","version":"1"}'
    assert point.config_id == hashlib.sha256(text.encode()).hexdigest()[:16]
    assert read(sweep + "stop: null\nselect: null").points == read(sweep).points
    assert read(sweep + "select: {maximize: b}", overrides=["select.minimize=a"]).rules == {"select": {"minimize": "a"}}


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (C + "select: {maximize: test_chain_acc_2}", "Use val_chain_acc_2"),
        ("trainable: renderer\nstop: {maximize: r2_all, patience: 1}", "Use val_r2_all"),
        (search(keys=f"{GOAL}, require: {{test_kl: {{max: 1}}}}"), "`require` selects on test_kl"),
        (C + "select: {maximize: val_loss}", "but lower is better"),
        (search(), None),
    ],
)
def test_a_doubtful_metric_gets_a_warning(read, text, warning):
    assert [warning in found for found in read(text).warnings] == ([True] if warning else [])


def test_a_variant_that_a_when_names_can_be_dropped(read):
    sweep = read("extends: catlpn/weighting\nvariants: {'mlp, searched': null}")
    assert [region.variant for region in sweep.search.regions if region.dimensions] == ["attention, searched"]
