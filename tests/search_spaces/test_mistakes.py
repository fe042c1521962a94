"""Each mistake is refused with its file, line and key, and with what would work."""

import pytest

from catsweep.search_spaces import InputError

C, F = "trainable: catlpn\n", "trainable: f.py:train\n"
BOMB = "a0: &a0 {k: [1, 2]}\n" + "".join(
    f"a{i + 1}: &a{i + 1} {{<<: [{', '.join([f'*a{i}'] * 9)}]}}\n" for i in range(9)
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "start", "advice"),
    [
        (C + "seed: 3", "s.yaml:2: seed:", "Did you mean 'seeds'"),
        (C + "params:\n  beta: 1\n  epoch: 5", "s.yaml:4: params.epoch:", "Did you mean 'epochs'"),
        (C + "params: {seed: 1}", "s.yaml:2: params.seed:", "seeds: 3"),
        (C + "params:\n  beta: 1\n  beta: 2", "s.yaml:4: params.beta:", "first written at s.yaml:3"),
        (C + "params:\n\tbeta: 1", "s.yaml:3:", "tab"),
        (C + "params:\n  beta: 0,001", "s.yaml:3: params.beta:", "0.001"),
        (F + "params: {beta: 0,001}", "s.yaml:2: params.beta:", "0.001"),
        (F + "grid:\n  beta: [0,001]", "s.yaml:3: grid.beta:", "0.001"),
        (F + "grid:\n  beta: [0,5, 0,9]", "s.yaml:3: grid.beta:", "0.5"),
        (F + "grid:\n  beta: [1, 0,001]", "s.yaml:3: grid.beta:", "0.001"),
        (F + "params:\n  lr: 1,5e-3", "s.yaml:3: params.lr:", "1.5e-3"),
        (C + "resources: {memory: 1,5GB}", "s.yaml:2: resources.memory:", "1.5GB"),
        (F + "params:\n  limit: None", "s.yaml:3: params.limit:", "write null"),
        (F + "params:\n  share: 1/3", "s.yaml:3: params.share:", "doesn't evaluate arithmetic"),
        (F + "params:\n  betas: (0.9, 0.99)", "s.yaml:3: params.betas:", "square brackets"),
        (F + "params:\n  kind: “big”", "s.yaml:3: params.kind:", "curly"),
        (F + "grid:\n  shift: [1, −1]", "s.yaml:3: grid.shift:", "Write -1"),
        (C + "params:\n  clip_norm: None", "s.yaml:3: params.clip_norm:", "write null"),
        (F + "params:\n  weights: {0: 1, 1: 5}", "s.yaml:3: params.weights.0:", "in quotes"),
        (F + "params: {lr 0.1}", "s.yaml:2: params.lr 0.1:", "has no value"),
        (F + "params: {data: {kind: a}}\ngrid:\n  data: [{file: f.py}]", "s.yaml:4: grid.data:", "would be merged"),
        (F + "_a: &a {x: 1}\nparams:\n  <<: *a\n  <<: *a", "s.yaml:5: params:", "<<: [*first, *second]"),
        (F + "shared: &a {x: 1}", "s.yaml:2: shared:", "anchors, start its name with _"),
        (F + "grid:\n  x:\n  -\t1", "s.yaml:4:", "tab"),
        (F + "grid:\n  x: 1,2,3", "s.yaml:3: grid.x:", "[1, 2, 3]"),
        (F + "params: {a: *sizes}", "s.yaml:2:", "no anchor"),
        (F + "stop: {training_iteration: 5}", "s.yaml:2: stop.training_iteration:", "`epochs`"),
        (C + "stop: {epochs: 5}", "s.yaml:2: stop.epochs:", "under `params`"),
        (C + "seeds:\xa03\nparams: {}", "s.yaml:2:", "no-break space"),
        ("trainable:\xa0catlpn\nseeds: 3", "s.yaml:1:", "no-break space"),
        ("trainable:\xa0catlpn  # ours\n\n# rows\nseeds: 3", "s.yaml:1:", "no-break space"),
        (F + "params:\n  a: \xa01", "s.yaml:3: params.a:", "no-break space"),
        (F + "params:\n  \xa0a: 1", "s.yaml:3: params.", "no-break space"),
        (F + "params: {beta:1}", "s.yaml:2: params.beta:1:", "space"),
        (F + "params: {limit: .inf}", "s.yaml:2: params.limit:", "finite"),
        (F + "params: {data: {file: gone.npz}}", "s.yaml:2: params.data.file:", "No such file"),
        (F + "params: !!python/object:os.system {}", "s.yaml:2: params:", "tag"),
        (C + "grid:\n  beta: []", "s.yaml:3: grid.beta:", "at least one value"),
        (C + "grid:\n  beta:", "s.yaml:3: grid.beta:", "at least one value"),
        (C + "grid:\n  beta:\n  - 1\n  - -1", "s.yaml:5: grid.beta:", "greater than or equal to 0, but found -1"),
        (C + "params: {beta: [1, 2]}", "s.yaml:2: params.beta:", "under grid"),
        (C + "params: {beta: true}", "s.yaml:2: params.beta:", "valid number"),
        (C + "params: {beta: '0.1'}", "s.yaml:2: params.beta:", "the text '0.1'"),
        (C + "params: {epochs: 2.5}", "s.yaml:2: params.epochs:", "integer"),
        (C + "params: {composer: no}", "s.yaml:2: params.composer:", "true or false"),
        (C + "params: {kl_reduction: avg}", "s.yaml:2: params.kl_reduction:", "'mean' or 'sum'"),
        (C + "params: [beta]", "s.yaml:2: params:", "expected a mapping"),
        (C + "params: {beta: oops}\ngrid: {beta: [1, 2]}", "s.yaml:2: params.beta:", "valid number"),
        (C + "variants: {A: {beta: 1}}\ngrid:\n  beta: [1]", "s.yaml:4: grid.beta:", "variant 'A' sets it too"),
        (F + "grid: {variant: [a, b]}", "s.yaml:2: grid.variant:", "Use `variants`"),
        (F + "params: {opt: {lr: 1}}\ngrid: {opt.lr: [2, 3]}", "s.yaml:3: grid.opt.lr:", "opt: [{lr: A}, {lr: B}]"),
        (F + "grid:\n  x: 0.1, 0.2", "s.yaml:3: grid.x:", "[0.1, 0.2]"),
        ("extends: renderer/generalization\nparams: {width: 8}", "s.yaml:2: params.width:", "under `variants`"),
        (C + "seeds: 0", "s.yaml:2: seeds:", "from 1"),
        (C + "seeds: [0, -1]", "s.yaml:2: seeds:", "from 0"),
        (C + "seeds: 1001\ngrid: {beta: [" + "1, " * 1000 + "]}", "s.yaml:3: grid:", "limit of 1,000,000"),
        (C + "name: ../x", "s.yaml:2: name:", "can't name a folder"),
        (C + "name: /tmp/x", "s.yaml:2: name:", "can't name a folder"),
        (C + "name: _records", "s.yaml:2: name:", "can't name a folder"),
        (C + "profiles: {a/b: {}}", "s.yaml:2: profiles.a/b:", "can't name a folder"),
        (C + "profiles:\n  a: {}\n  b: {parms: {}}", "s.yaml:4: profiles.b.parms:", "Did you mean 'params'"),
        (C + "profiles:\n  a: {}\n  b: {params: {epoch: 1}}", "s.yaml:4: profiles.b.params.epoch:", "'epochs'"),
        (C + "version: 2", "s.yaml:2: version:", "built in"),
        (C + "keep: bset", "s.yaml:2: keep:", "expected all, weights, best, none"),
        (C + "keep: false", "s.yaml:2: keep:", "all, weights, best, none"),
        (C + "keep: best", "s.yaml:2: keep:", "pick this grid's best config by"),
        (C + "keep: {minimize: val_los}", "s.yaml:2: keep.minimize:", "val_loss"),
        (C + "timeout: 30", "s.yaml:2: timeout:", "with its units"),
        (C + "timeout: 1,5h", "s.yaml:2: timeout:", "with its units"),
        (C + "checkpoint_every: 0s", "s.yaml:2: checkpoint_every:", "above 0"),
        (C + "resources: {gpu: 1}", "s.yaml:2: resources.gpu:", "Did you mean 'gpus'"),
        (C + "resources: {gpus: 1.5}", "s.yaml:2: resources.gpus:", "whole number"),
        (C + "resources: {gpus: -1}", "s.yaml:2: resources.gpus:", "whole number"),
        (C + "resources: {cpus: 0}", "s.yaml:2: resources.cpus:", "whole number"),
        (C + "resources: {memory: 8}", "s.yaml:2: resources.memory:", "with its unit"),
        (C + "tables:\n- metrics: [test_chain_ac_2]", "s.yaml:3: tables.metrics:", "Did you mean 'test_chain_acc_2'"),
        (C + "tables:\n- {rows: bta}", "s.yaml:3: tables.rows:", "Did you mean 'beta'"),
        (C + "tables:\n- {where: {beta: 7}}", "s.yaml:3: tables.where.beta:", "0.003"),
        (C + "variants: {Full: {}}\ntables: [{baseline: full}]", "s.yaml:3: tables.baseline:", "Did you mean 'Full'"),
        (C + "tables:\n- {gap: [test_kl]}", "s.yaml:3: tables.gap:", "name two metrics"),
        (C + "tables:\n- {plot: heat}", "s.yaml:3: tables.plot:", "Did you mean 'heatmap'"),
        (C + "tables:\n- {headings: {bta: β}}", "s.yaml:3: tables.headings.bta:", "Did you mean 'beta'"),
        (C + "tables:\n- {checks: {ok: {test_k: {max: 1}}}}", "s.yaml:3: tables.checks:", "Did you mean 'test_kl'"),
        (C + "tables:\n- {checks: {ok: {test_kl: 1}}}", "s.yaml:3: tables.checks.ok.test_kl:", "write a bound"),
        (C + "tables:\n- {reached: {at: {test_k: {max: 1}}}}", "s.yaml:3: tables.reached:", "Did you mean 'test_kl'"),
        (
            C + "tables:\n- {reached: {test_kl: {test_kl: {max: 1}}}}",
            "s.yaml:3: tables.reached.test_kl:",
            "another name",
        ),
        (C + "published: {default: {test_kl: 1}}", "s.yaml:2: published.default:", "unknown key"),
        (C + "published: {source: X, figures: {Ful: {}}}", "s.yaml:2: published.figures.Ful:", "default"),
        (C + "published: {source: X, figures: {default: {test_k: 1}}}", "s.yaml:2: published.figures.", "'test_kl'"),
        (C + "published: {source: X, figures: {default: {test_kl: 89%}}}", "s.yaml:2: published.figures.", "0.95 ±"),
        (C + "tables:\n- name: a\n- name: a", "s.yaml:4: tables:", "another table"),
        (F + "better: {loss: low}", "s.yaml:2: better.loss:", "Did you mean 'lower'"),
        ("seeds: 2\ntrainable: catlnp", "s.yaml:2: trainable:", "Did you mean catlpn"),
        ("extends: catlpn/ablaton", "s.yaml:1: extends:", "Did you mean 'catlpn/ablation'"),
        ("extends: s.yaml", "s.yaml:1: extends:", "cycle"),
        ("", "s.yaml:1:", "`trainable` is missing"),
        ("- a", "s.yaml:1:", "expected a mapping"),
        (C + "grid: {beta: [1, 2}", "s.yaml:2:", "not valid YAML"),
        ("```yaml\n" + C + "```", "s.yaml:1:", "Markdown fence"),
        (C + "---\n" + C, "s.yaml:3:", "another document"),
        (C + "# \x07", "s.yaml:2:", "control characters"),
        (C.encode() + "# é".encode("latin-1"), "s.yaml:2:", "UTF-8"),
        (C.encode("utf-16"), "s.yaml:1:", "UTF-8"),
        (F + "params: " + "[" * 2000 + "]" * 2000, "s.yaml:2:", "limit of 32 levels"),
        (F + "params: &a {b: *a}", "s.yaml:2:", "limit of 32 levels"),
        (F + "params:\n" + "".join(f"{' ' * i}a:\n" for i in range(1, 40)), "s.yaml:3", "limit of 32 levels"),
        (BOMB, "s.yaml:", "aliases expand past the limit of 150,000 values"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 50}]", "s.yaml:2:", "limit of 4,000,000 characters"),
        ("trainable: slow.py:train\nseeds: 1000000\ngrid: {a: [1, 2]}", "s.yaml:3: grid:", "2,000,000 runs are over"),
        ("#" * 300_000, "s.yaml:", "256 KB"),
        ("sweeps: [catlpn/ablation]\nstorge: x", "s.yaml:2: storge:", "Did you mean 'storage'"),
        ("sweeps: [catlpn/ablation]\nprofile: papr", "s.yaml:2: profile:", "Did you mean 'paper'"),
        ("sweeps:\n- catlpn/ablation\n- gone.yaml", "s.yaml:3: sweeps:", "neither a file nor a shipped sweep"),
        ("sweeps:\n- catlpn/ablation\n- catlpn/ablation", "s.yaml:3: sweeps:", "two sweeps"),
        ("cluster: {address: local}", "s.yaml:1:", "`sweeps` is missing"),
        ("cluster:\n  address: head\nsweeps: [catlpn/ablation]", "s.yaml:2: cluster.address:", "HOST:PORT"),
        ("cluster: {address: 'ray://head:10001'}\nsweeps: [a]", "s.yaml:1: cluster.address:", "launch on a node"),
        ("cluster: {address: 'head:99999'}\nsweeps: [a]", "s.yaml:1: cluster.address:", "HOST:PORT"),
        ("storage: s3:/b/p\nsweeps: [catlpn/ablation]", "s.yaml:1: storage:", "two slashes"),
        ("storage: $SCRATCH/r\nsweeps: [catlpn/ablation]", "s.yaml:1: storage:", "aren't expanded"),
        ("cluster: {wait: 5m}\nsweeps: [a]", "s.yaml:1: cluster.wait:", "a local Ray has no nodes to wait for"),
        ("cluster: {address: auto, wait: true}\nsweeps: [a]", "s.yaml:1: cluster.wait:", "with its units"),
        ("cluster: {max_gpu: 2}\nsweeps: [a]", "s.yaml:1: cluster.max_gpu:", "Did you mean 'max_gpus'"),
        ("cluster: {max_cpus: 0}\nsweeps: [a]", "s.yaml:1: cluster.max_cpus:", "whole number from 1"),
        ("cluster_name: x\nprovider: {type: aws}", "s.yaml:1:", "ray exec s.yaml 'catsweep launch sweeps.yaml'"),
        ("apiVersion: ray.io/v1\nkind: RayJob", "s.yaml:1:", "kubectl apply"),
    ],
    ids=lambda value: repr(value)[-40:],
)
def test_a_mistake_in_a_file(read, text, start, advice):
    with pytest.raises(InputError) as caught:
        read(text)
    assert str(caught.value).startswith(start)
    assert advice in str(caught.value)


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        (["params.epoch=5"], "Did you mean 'epochs'"),
        (["epochs=5"], "params.epochs=5"),
        (["params.lr=#fff"], 'params.lr="#fff"'),
        (["params" + ".a" * 2000 + "=1"], "limit of 32 levels"),
        (["params.epochs"], "KEY=VALUE"),
        (["params.epochs=five"], "integer"),
        (["params.lr=0,1"], "0.1"),
        (["params.beta=1"], "axis of the grid"),
        (["params.width=8"], "every variant"),
        (["params.epochs=1", "params.epochs=2"], "a later --set"),
        (["variants.a.lr=1"], "Did you mean 'A'"),
        (["variants.C=null"], "no variant 'C'"),
        (["profile=paper"], "--profile"),
    ],
)
def test_a_mistake_in_a_set_option(read, overrides, advice):
    with pytest.raises(InputError) as caught:
        read(C + "variants: {A: {width: 4}, B: {width: 6}}\ngrid: {beta: [0, 1]}", overrides=overrides)
    assert str(caught.value).startswith(f"--set {overrides[0]}:")
    assert advice in str(caught.value)


@pytest.mark.parametrize(
    ("text", "options", "advice"),
    [
        ("sweeps: [catlpn/ablation]", {"only": ["ablation"]}, "--only: unknown sweep .* 'catlpn/ablation'"),
        (C, {"profile": "paper"}, "--profile: unknown profile"),
        ("sweeps: [catlpn/ablation, renderer/generalization]", {"overrides": ["params.beta=1"]}, "Use --only"),
    ],
)
def test_a_mistake_in_another_option(read, text, options, advice):
    with pytest.raises(InputError, match=advice):
        read(text, **options)


READER = """
    def train(config):
        for epoch in range(config.get("epochs", 3)):
            fit(config["learning_rate"], config["opt"], config["beta1"], config["layer"], config["layers"], config)
            yield {"epoch": epoch}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("epoch", "Did you mean `epochs`"),
        ("epohcs", "Did you mean `epochs`"),
        ("learningRate", "Did you mean `learning_rate`"),
        ("opt.lr", "opt: [{lr: A}, {lr: B}]"),
        *((name, None) for name in ("layer", "layers", "beta2", "beta12", "opts", "layer_b", "other")),
    ],
)
def test_a_likely_typo_in_a_functions_parameter_gets_a_warning_and_is_passed_on(read, write, name, advice):
    write("f.py", READER)
    for text, overrides in [
        (F + f"grid: {{{name}: [1, 2]}}", []),
        (F, [f'params."{name}"=1']),
        (F + f"search: {{space: {{{name}: [1]}}, minimize: loss, trials: 1}}", []),
    ]:
        sweep = read(text, overrides=overrides)
        assert sweep.points[0].params == {name: 1}
        assert [advice in warning and f"`{name}`" in warning for warning in sweep.warnings] == (
            [True] if advice else []
        )


def test_a_nested_config_drops_no_key_and_a_set_has_one_order(read, write):
    code = """
        import pydantic
        from packs import Toy, ToyConfig
        class Opt(pydantic.BaseModel):
            momentum: float = 1
        class Settings(ToyConfig):
            opts: list[Opt] = []
            tags: set[str] = set()
        class Model(Toy):
            config_class = Settings
    """
    write("m.py", code)
    with pytest.raises(InputError, match=r"s.yaml:2: params.opts.momentm: .* 'momentum'"):
        read("trainable: m.py:Model\nparams: {opts: [{momentm: 0.1}]}")
    assert read("trainable: m.py:Model\nparams: {tags: [e, b, d, a, f, c]}").points[0].params["tags"] == list("abcdef")


@pytest.mark.parametrize(
    ("naming", "advice"),
    [
        ("tables: [{metrics: [test_kl, test_chain_acc_8]}]", "longest_chain to 8"),
        ("tables: [{checks: {solved: {val_closure_5: {max: 1}}}}]", "longest_chain to 5"),
        ("select: {maximize: val_refined_acc_0}", "refine_steps to 1"),
        ("search: {space: {beta: [0, 1]}, maximize: val_blank_acc_20, trials: 2}", "refine_steps to 20"),
        ("search: {space: {longest_chain: [4, 5]}, maximize: val_blank_acc_1, trials: 2}", "refine_steps to 1"),
    ],
)
def test_a_metric_that_no_run_would_report_is_refused_before_training(read, naming, advice):
    with pytest.raises(InputError, match=f"s.yaml:2: .*no run would report .* Set {advice} or more"):
        read(f"trainable: catlpn\n{naming}")
    assert read(f"trainable: catlpn\n{naming}\nparams: {{longest_chain: 8, refine_steps: 20}}")


def test_a_table_needs_one_config_that_reports_its_metric_and_a_search_one_in_each_variant(read):
    mixed = "trainable: catlpn\nvariants: {A: {}, B: {longest_chain: 8}}\n"
    assert read(mixed + "tables: {metrics: val_agree_8}")
    with pytest.raises(InputError, match="runs of the variant 'A' wouldn't report val_agree_8"):
        read(mixed + "search: {space: {beta: [0, 1]}, maximize: val_agree_8, trials: 2}")
    searched = "trainable: catlpn\nsearch: {space: {longest_chain: {low: 4, high: 8}}, trials: 2, maximize: val_agree_"
    assert read(searched + "8}")
    with pytest.raises(InputError, match="no run would report val_agree_9"):
        read(searched + "9}")
