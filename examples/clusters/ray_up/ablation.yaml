name: ablation
extends: catlpn/ablation
resources: {gpus: 1}  # the cluster starts with no GPUs, so the sweep must ask for them
