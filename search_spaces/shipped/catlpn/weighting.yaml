# Should the weights of the structure losses be learned? Against equal and searched ones, for both architectures, all
# confirmed on the same fresh seeds.
extends: catlpn/long_horizon  # for the sizes of the paper's architecture
published: null
seeds: 3

# Our architecture, at the sizes of catlpn/lambda_search.
_attention: &attention
  {architecture: attention, grid_size: 5, symbols: 10, latents: 16,
   closure_gradient: stop, lr_schedule: cosine, warmup_epochs: 1}
_quick: &quick {width: 32, eval_examples: 500, batch_size: 32, lr: 7e-3, epochs: 12}
_paper: &paper {width: 64, batch_size: 64, lr: 5e-3, epochs: 6}

variants:
  Full: null
  mlp, fixed: {}
  mlp, searched: {}
  mlp, learned: {weighting: learned}
  mlp, all learned: {weighting: learned_all}
  attention, fixed: {<<: *attention, closure_steps: 4}
  attention, searched: {<<: *attention, closure_steps: 4}
  attention, learned: {<<: *attention, closure_steps: 4, weighting: learned}
  attention, all learned: {<<: *attention, closure_steps: 4, weighting: learned_all}

search:
  space:  # the other variants have one config each
    lambda_assoc: {low: 0.01, high: 10, log: true, when: &searched {variant: ["mlp, searched", "attention, searched"]}}
    lambda_identity: {low: 0.01, high: 10, log: true, when: *searched}
    lambda_closure: {low: 0.1, high: 100, log: true, when: *searched}
  maximize: val_chain_acc_4  # the paper's architecture has no transfer accuracy to search on
  trials: 16
  confirm: {top: 1, seeds: 5}  # with more, the searched rows alone would get to choose on the fresh seeds

profiles:
  quick:
    variants:
      attention, fixed: *quick
      attention, searched: *quick
      attention, learned: *quick
      attention, all learned: *quick
  paper:
    variants:
      attention, fixed: *paper
      attention, searched: *paper
      attention, learned: *paper
      attention, all learned: *paper

tables:
  - name: mlp
    where: {architecture: mlp}
    baseline: mlp, fixed
    metrics: [test_chain_acc_4, test_transfer_acc_4]
  - name: attention
    where: {architecture: attention}
    baseline: attention, fixed
    metrics: [test_transfer_acc_4]
  - name: learned weights
    where: {weighting: [learned, learned_all]}
    plot: none
    metrics: [weight_assoc, weight_identity, weight_closure]
