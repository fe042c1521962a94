# What the README and the docs of version 0.1.0 offer. tests/test_released_interface.py checks all of it.
# Programs and files rely on every entry, so none may be changed or removed.

# The arguments before * may be given by position or by name, and those after it by name.
functions:
  - orchestrator.launch(file, *, storage, profile, only, overrides, dry_run, rerun, time_limit)
  - orchestrator.load_model(storage, run_id)
  - analysis.load(storage, sweep, *, profile, launch)
  - analysis.load_table(storage, sweep, name, *, profile, launch, metrics, rows, columns, where, baseline, gap, per_seed, better)
  - analysis.load_artifacts(storage, run_id)
  - trainables.Data(train, held_out)
  - trainables.Folder(fingerprint)
  - trainables.Neutral(value)
  - trainables.Packable.__init__(self, config)
  - trainables.Packable.data(config, device)
  - trainables.Packable.noise(self)
  - trainables.Packable.loss(self, batch, numbers)
  - trainables.Packable.evaluate(self, data, config)
  - trainables.Config.schedule(self, epoch)
  - trainables.Config.pack_limit(self, gpu)
errors: [search_spaces.InputError, analysis.StorageError]
outcome: [storage, wanted, stored, trained, failed, pending]

# A user's model with every part and every mark.
model: |
  from typing import Annotated
  import torch
  from catsweep.trainables import Config, Data, Folder, Neutral, Packable, SelectsData, Varies

  class Settings(Config):
      metrics = {"error": "lower", "acc_8": "higher", "size": "neither"}
      metric_needs = {"acc_8": ("steps", 8)}
      steps: int = 8
      weight: Annotated[float, Varies] = 1.0
      part: Annotated[int, SelectsData] = 0
      images: Annotated[str, Folder(lambda folder: "images")] = "."
      added: Annotated[int, Neutral(0)] = 0

      def schedule(self, epoch):
          return super().schedule(epoch) | {"weight": self.weight * epoch}

      def pack_limit(self, gpu):
          return 2

  class Model(Packable):
      config_class = Settings
      evaluates_in_packs = True

      def __init__(self, config):
          super().__init__(config)
          self.slope = torch.nn.Parameter(torch.zeros(()))

      @staticmethod
      def data(config, device):
          return Data(train={"y": torch.ones(2, device=device)}, held_out=config.part)

      def noise(self):
          return {"jitter": ()}

      def loss(self, batch, numbers):
          return numbers["weight"] * (self.slope + batch["jitter"] - batch["y"]).square().mean()

      def evaluate(self, data, config):
          return {"error": self.slope, "acc_8": self.slope, "size": self.slope}

# Each runs in a copy of tests/data/format1, whose storage is named `storage`. Together they have every flag.
commands:
  - init
  - init my_study
  - list
  - list catlpn
  - list line.py:Line
  - list grid.yaml
  - schema
  - check grid.yaml --profile default --only plain/grid --set seeds=3 --set timeout=1h --steps 5
  - launch grid.yaml --dry-run --storage storage --profile default --only plain/grid --set seeds=3 --set timeout=1h
  - launch grid.yaml --dry-run --rerun --time-limit 1h30m
  - status storage --sweep plain/grid --profile default
  - report storage storage --list
  - report storage --format markdown --sweep plain/grid --profile default --table losses --launch 20261226T102015
  - report storage --format latex --sweep plain/grid --sweep line --combine
  - report storage --format csv --tables grid.yaml
  - report storage --sweep plain/grid --metrics loss --baseline two --per-seed --better loss=lower --metrics-in rows
  - report storage --sweep plain/grid --rows variant --columns x --where x=1 --where x=2 --metrics-in columns
  - report storage --sweep line --gap slope,train_loss --better slope=higher
  - report storage --sweep catlpn --metrics test_kl --out report --plot auto
  - report storage --sweep catlpn --metrics test_kl --out report --plot heatmap
  - report storage --sweep line --out report --plot none
  - best storage --sweep search
  - best storage --sweep line --profile default --variant default --maximize slope --minimize train_loss

# Together they have every key of a sweep file and a cluster file, and every word that a key may hold.
files:
  grid: |
    name: my/beta
    trainable: catlpn
    seeds: 2
    _sizes: &sizes {epochs: 30}
    x-unused: 1
    params: {<<: *sizes}
    variants: {Full: {}, No closure: {lambda_closure: 0}}
    grid: {beta: [0, 1e-3], lr: [0.1, 0.2]}
    stop: {minimize: val_loss, patience: 10, min_delta: 0.01}
    select: {maximize: val_chain_acc_3}
    keep: best
    resources: {cpus: 2, gpus: 0.5, memory: 8GB}
    timeout: 1d2h
    checkpoint_every: 5m30s
    profiles:
      quick: {seeds: [3, 4], params: {epochs: 15}}
      paper: {}
    better: {val_kl: lower, val_reconstruction: higher}
    published:
      source: Table 1
      figures: {Full: {test_chain_acc_2: 0.951 ± 0.0014, test_chain_acc_2 - test_chain_acc_3: 0.006}}
    tables:
      - {name: accuracy, metrics: [test_chain_acc_2], where: {beta: 0, variant: [Full, No closure]}, baseline: Full}
      - {rows: [variant, lr], columns: beta, metrics: test_kl, headings: {beta: β}, plot: heatmap, metrics_in: columns}
      - {gap: [test_chain_acc_2, test_chain_acc_3], per_seed: true, plot: none, headings: {gap: Δ}}
      - {metrics_in: rows, plot: auto}
      - checks: {solved: {test_chain_acc_2: {min: 0.99, max: 1}}}
      - reached: {solved at: {val_chain_acc_2: {min: 0.9}}}
  function: |
    trainable: plain.py:train
    version: 3
    params: {offset: {file: offset.txt}, opt: {lr: 1}}
    grid: {x: [null, 1, 0.5, auto], opt: [{lr: 0.1}, {lr: 0.01}]}
    stop: {epochs: 10}
    keep: {minimize: loss}
    resources: {memory: 512MiB}
  module: |
    trainable: plain:train
    stop: {maximize: score, patience: 2, epochs: 10}
    select: {minimize: loss}
    keep: {maximize: score}
  search: |
    extends: catlpn/ablation
    variants: null
    tables: null
    published: null
    keep: none
    search:
      space:
        beta: {low: 1e-4, high: 1e-1, log: true}
        lr: {low: 0.1, high: 0.9}
        warmup_epochs: {low: 0, high: 3, step: 1}
        kl_reduction: [mean, sum]
        closure_gradient: {choices: [flow, stop], when: {kl_reduction: [mean]}}
      maximize: val_chain_acc_3
      require: {val_kl: {max: 2, over: worst_seed}, val_chain_acc_2: {min: 0.1, over: mean}}
      trials: 27
      sampler: tpe
      pruner: {kind: halving, min_epochs: 3, factor: 3}
      confirm: {top: 3, seeds: 5}
      seed: 1
      batch: 4
      repeatable: true
  samplers: |
    trainable: plain.py:train
    params: {opt: {lr: 1}}
    variants: {tuned: {}, plain: {}}
    keep: all
    search:
      space: {opt.lr: [1, 2], x: {choices: [1, 2], when: {variant: tuned}}}
      minimize: [loss, size]
      trials: 2
    profiles:
      random: {search: {sampler: random}}
      qmc: {search: {sampler: qmc}}
      gp: {search: {sampler: gp}}
      nsga2: {search: {sampler: nsga2}}
  local cluster: |
    cluster: {address: local}
    storage: results
    profile: quick
    sweeps: [renderer/generalization, grid.yaml]
  joined cluster: |
    cluster: {address: auto, max_cpus: 4, max_gpus: 8, wait: 15m}
    sweeps: [grid.yaml]
  named cluster: |
    cluster: {address: "127.0.0.1:6379"}
    sweeps: [grid.yaml]

# Each has the profiles quick and paper.
shipped sweeps:
  [catlpn/ablation, catlpn/beta_search, catlpn/data_vs_loss, catlpn/kl_schedules, catlpn/lambda_search,
   catlpn/long_chains, catlpn/long_horizon, catlpn/test_time_search, catlpn/weighting, renderer/attributes,
   renderer/clevr, renderer/generalization, renderer/slots, renderer/support_search, renderer/supports]

# Each parameter's default comes first, and then the other words that it takes.
every model:
  {epochs: [10], batch_size: [64], steps_per_epoch: [null], eval_every: [1], optimizer: [adam, adamw, sgd], lr: [0.001],
   weight_decay: [0], sgd_momentum: [0], adam_beta1: [0.9], adam_beta2: [0.999], lr_schedule: [constant, cosine],
   lr_final: [0], clip_norm: [null], precision: [auto, float32]}

# Metrics are written as a shell would expand them.
shipped models:
  catlpn:
    parameters:
      {grid_size: [5], symbols: [10], train_examples: [50000], eval_examples: [5000], data_seed: [0],
       two_step_data: [none, pairs, triples], two_step_share: [0.5], architecture: [mlp, attention], width: [256],
       latents: [64], composer: [true], beta: [0.003], warmup_epochs: [20], lambda_assoc: [1], lambda_identity: [1],
       lambda_closure: [1], weighting: [fixed, learned, learned_all], kl_reduction: [mean, sum],
       closure_gradient: [flow, stop], closure_steps: [2], longest_chain: [4], refine_steps: [0], refine_lr: [0.1],
       epochs: [300], batch_size: [128], lr: [0.001], eval_every: [10]}
    metrics:
      - "{test,val}_{chain,base,transfer}_acc_{1,2,3,4,8,16}"
      - "{test,val}_last_only_acc_{2,3,4,8,16}"
      - "{test,val}_{chain,base,transfer}_acc_{2,3,4}_{seen,unseen}"
      - "{test,val}_{agree,closure,latent_cos,latent_mse}_{2,3,4,8,16}"
      - "{test,val}_{chain_acc,transfer_acc,last_only_acc,agree,closure}_{3_block3,4_block3,4_block4}"
      - "{test,val}_{assoc,identity,decoder_identity,loss,reconstruction,kl}"
      - "{test,val}_{refined_acc,blank_acc,refined_fit}_{0,1,2,5,10,20,50,100,200,500,1000}"
      - "{test,val}_refined_acc_{0,1,1000}_unseen"
      - "weight_{assoc,identity,closure}"
  renderer:
    parameters:
      {sprites: [2], model: [compositional, monolithic, rgba], width: [256], channels: [32],
       support: [orthogonal, random, orthogonal_normal, orthogonal_broad, orthogonal_gap, diagonal],
       diagonal_delta: [0.1], data_seed: [0], train_scenes: [100000], eval_scenes: [10000], image_size: [64, 8, 16, 32],
       inputs: [raw, scaled], planes: [null], plane_position: [0], plane_spacing: [null], plane_thickness: [0],
       gap: [false], gap_position: [0.25], gap_width: [0.4], density: [1], latent_std: [null],
       epochs: [2000], batch_size: [512], lr: [0.001], eval_every: [100]}
    metrics:
      - "{,val_}r2_{id,all}{,_clipped,_batched}"
      - "{,val_}{r2_gap,mse_id,mse_all}"
      - "{coverage,scene_coverage,hole_radius,hole_ratio,hidden_sprites,hidden_pixels}"
    arrays: [support, scenes, reconstructions, scene_is_id, error_map]
  attributes:
    parameters:
      {support: [diagonal, random, orthogonal], diagonal_delta: [0.1], pinned_blur: [1], data_seed: [0],
       train_scenes: [100000], eval_scenes: [10000], image_size: [64, 16, 32], width: [256], channels: [32],
       epochs: [2000], batch_size: [512], lr: [0.001], eval_every: [100]}
    metrics:
      - "{,val_}r2_{id,all,gap,sharp}"
      - "{,val_}mse_{id,all,sharp,rotation,colour,brightness}"
      - "{,val_}angle_error{,_part_1,_part_2,_part_3,_part_4}"
    arrays: [scenes, reconstructions, scene_is_id]
  clevr:
    parameters:
      {delta: [0.495], distance: [maximum, euclidean], gap: [false], gap_position: [0.5], gap_width: [0.4],
       data_seed: [0], image_size: [128], model: [compositional, monolithic, rgba], width: [256], channels: [32],
       epochs: [2000], batch_size: [512], lr: [0.001], eval_every: [100]}
    metrics:
      - "r2_{id,ood}{,_batched}"
      - "{r2_gap,mse_id,mse_ood}"
      - "{train,id,ood}_scenes"
    arrays: [scenes, reconstructions, scene_is_id]

# Of tests/data/format1/search.yaml, which has the parameters x and offset, and the metric loss.
exports:
  runs.parquet:
    [run_id, config_id, variant, seed, profile, phase, status, error, epoch, seconds, setup_seconds, config, params_x,
     params_offset.file, params_offset.sha256, metrics_loss, catsweep_version, torch_version, device, precision, node,
     gpu, mode]
  history.parquet: [run_id, config_id, seed, profile, epoch, metrics_loss]
  search.parquet:
    [variant, config_id, config, params_x, trial, status, pruned_at, seconds, score_loss, so_far_loss, confirmed_loss,
     feasible, pareto, best]
  importances.parquet: [variant, objective, parameter, importance]

# The columns of `catsweep report --format csv`, by the arguments that ask for them.
csv:
  storage --sweep line:
    [sweep, profile, table, variant, params_lr, metric, mean, ci95, n, diverged, failed, pending, pruned, bold,
     two_groups, mean_rounded, ci95_rounded]
  storage --sweep plain/grid --baseline two --per-seed --where x=[1,2] --launch 20261226T102015:
    [diff, diff_ci95, p, diff_rounded, diff_ci95_rounded, seed_0, seed_1, where, launch]
  storage --sweep search: [phase, trial, verdict]
  with_importances --sweep search: [parameter]
  storage relaunched --sweep search: [storage]
  storage --tables compared.yaml: [published, published_spread, holds, never, never_seeds]
  relaunched --sweep search: [overrides]

# What `catsweep report storage --sweep line --out report` writes.
report:
  [index.html, tables.md, tables.tex, tables.csv, tables/line-default-results.md, tables/line-default-results.tex,
   tables/line-default-results.csv, tables/line-default-results.bare.tex, figures/line-default-results-seeds.pdf,
   figures/line-default-results-seeds.png]
