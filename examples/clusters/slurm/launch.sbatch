#!/usr/bin/env bash
# Starts Ray on the job's nodes, and runs `catsweep launch` there with this script's arguments.
#
# Install catsweep, and keep the cluster file, on a file system that every node mounts at the same path. Then, from the
# root of the clone:
#
#   scripts/install && source .venv/bin/activate
#   cd examples/clusters/slurm
#   sbatch --nodes=4 --gres=gpu:2 launch.sbatch cluster.yaml
#   catsweep status results
#
# Options before the script's name override the SBATCH lines below. The job has its own token, ports and temporary
# folders, and ends with the launch's exit status. Tables go to slurm-JOB.out, and Ray's output to ray-JOB.log.
# Submitting it again resumes the sweep.
#
# When the job is interrupted:
# - Two minutes before --time, the launch saves and stops, then Ray stops, and the job requeues itself, up to 10 times.
# - Pre-emption does the same, on a site with a GraceTime and preempt_send_user_signal.
# - On any other pre-emption, and on a plain `scancel`, Slurm may signal Ray and the launch at once, which loses the
#   work since the last checkpoint. A pre-empted job is requeued if the site allows it.
# - On `scancel --batch --signal=TERM JOB`, the launch saves and stops, then Ray stops, and the job ends.
#
#SBATCH --job-name=catsweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gres=gpu:4
#SBATCH --mem=64G
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

max_restarts=10  # so that a run longer than --time can't requeue the job for ever
log=ray-$SLURM_JOB_ID.log
(($#)) || set -- cluster.yaml

# The token stays in the job's environment: on a command line, other users could read it.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0  # a worker would wait 30 s for a head that has just gone
unset RAY_ADDRESS

# Waits for a process to end and sets `status`. A bare `wait` also returns when a trap has run.
await() {
  while kill -0 "$1" 2>/dev/null; do wait "$1" || true; done
  status=0
  wait "$1" || status=$?
}

# One node's Ray, in a private folder and on free ports, so that jobs can share a node.
# It ends on USR1. Slurm warns of pre-emption with a SIGTERM to the steps alone, so that goes on to this script.
ray_node() {
  local folder=${1:-$(mktemp -d /tmp/ray.XXXXXX)} store=$((1 << 29)) memory=()
  shift
  if ((${SLURM_MEM_PER_NODE:-0})); then memory=(--memory=$(((SLURM_MEM_PER_NODE << 20) - store))); fi
  trap 'scancel --batch --signal=USR1 "$SLURM_JOB_ID"' TERM
  trap 'kill $! 2>/dev/null' USR1
  ray start --block "$@" --temp-dir="$folder" \
    --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" \
    --object-store-memory="$store" "${memory[@]}" \
    --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 &
  await $!
  rm -rf "$folder"
}
export -f await ray_node

steps=()
start_ray() {  # node count, srun's choice of nodes, then ray_node's arguments
  srun --nodes="$1" --ntasks="$1" "$2" --cpus-per-task="$SLURM_CPUS_PER_TASK" --export=ALL \
    --kill-on-bad-exit=0 --wait=0 bash -c 'ray_node "$@"' ray_node "${@:3}" >>"$log" 2>&1 &
  steps+=($!)
}

# Both signals stop the launch. After the warning, USR1, the job requeues itself. After SIGTERM, Slurm decides.
launch='' requeue=false
stop() { if [[ $launch ]]; then kill "$launch" 2>/dev/null || true; else exit 143; fi; }
finish() {
  local code=$?
  trap '' USR1
  trap 'requeue=false' TERM
  kill -USR1 "${steps[@]}" 2>/dev/null || true
  for step in "${steps[@]}"; do await "$step"; done
  if $requeue && ((code != 0 && ${SLURM_RESTART_COUNT:-0} < max_restarts)); then
    scontrol requeue "$SLURM_JOB_ID" || true
  fi
  exit "$code"
}
trap 'requeue=false; stop' TERM
trap 'requeue=true; stop' USR1
trap finish EXIT

# This script runs on the job's first node, which becomes the head. Once up, Ray writes its address to a file.
head_folder=$(mktemp -d /tmp/ray.XXXXXX)
head=(--head --port=0 --include-dashboard=false)
# Where grpcio is installed the head also serves Ray Client, which can't pick a free port.
if python -c 'import grpc' 2>/dev/null; then head+=(--ray-client-server-port=$((20000 + SLURM_JOB_ID % 10000))); fi
start_ray 1 --nodelist="$SLURMD_NODENAME" "$head_folder" "${head[@]}"
until [[ -s $head_folder/ray_current_cluster ]]; do
  if ((SECONDS > 300)) || ! kill -0 "${steps[0]}" 2>/dev/null; then
    echo "Ray's head didn't start: see $log" >&2
    exit 1
  fi
  sleep 1
done
RAY_ADDRESS=$(<"$head_folder/ray_current_cluster")
export RAY_ADDRESS

if ((SLURM_JOB_NUM_NODES > 1)); then
  start_ray $((SLURM_JOB_NUM_NODES - 1)) --exclude="$SLURMD_NODENAME" '' --address="$RAY_ADDRESS"
fi

catsweep launch "$@" &
launch=$!
await "$launch"
exit "$status"
