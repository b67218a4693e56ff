#!/usr/bin/env bash
# Starts Ray on the job's nodes and runs one rllib-ntk command on it:
#   sbatch deploy/slurm.sh train highway --out runs/highway --resume --set resources.env_runners=32
# Submit it from a folder that all nodes share, with rllib-ntk on the PATH.
#
#SBATCH --job-name=rllib-ntk
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail

fail() {
    echo "slurm.sh: $1" >&2
    exit 1
}

[ $# -gt 0 ] || fail "give a command, such as: sbatch deploy/slurm.sh train highway --out runs/highway"

# The token is this job's own. It travels as a private file, since `ps` shows command lines to everyone.
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
unset RAY_AUTH_TOKEN
RAY_AUTH_TOKEN_PATH=$(mktemp "$PWD/.ray-token-$SLURM_JOB_ID-XXXXXX")
export RAY_AUTH_TOKEN_PATH
steps=()
trap 'kill "${steps[@]}" 2>/dev/null || true; rm -f "$RAY_AUTH_TOKEN_PATH"' EXIT
python -c 'import secrets; print(secrets.token_hex(32))' >"$RAY_AUTH_TOKEN_PATH"

head=$SLURMD_NODENAME # where this script runs
# Debian and Ubuntu resolve a host's own name to 127.0.1.1, which no other node can reach.
ip=$(python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "$head")
case $ip in 127.0.1.*) ip=$(hostname -I | cut -d ' ' -f 1) ;; esac
address=$ip:${RAY_PORT:-6379}
start=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK")

# Each `ray start` is a job step of its own, so that one that fails is seen, and fails the job.
wait_for_nodes() {
    local count=$1 deadline=$((SECONDS + ${RAY_START_SECONDS:-300})) step
    while sleep 2; do
        for step in "${steps[@]}"; do
            kill -0 "$step" 2>/dev/null || fail "ray start failed; its message is above."
        done
        timeout 30 python - "$address" "$count" 2>/dev/null <<'PYTHON' && return
import sys, ray
ray.init(sys.argv[1])
sys.exit(sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]))
PYTHON
        [ "$SECONDS" -lt "$deadline" ] || fail "fewer than $count nodes joined $address in time."
    done
}

srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$head" \
    "${start[@]}" --head --node-ip-address="$ip" --port="${address##*:}" --dashboard-host=127.0.0.1 &
steps+=($!)
wait_for_nodes 1

workers=$((SLURM_JOB_NUM_NODES - 1))
if [ "$workers" -gt 0 ]; then
    srun --nodes="$workers" --ntasks="$workers" --cpus-per-task="$SLURM_CPUS_PER_TASK" --exclude="$head" \
        "${start[@]}" --address="$address" &
    steps+=($!)
    wait_for_nodes "$SLURM_JOB_NUM_NODES"
fi

# Two minutes before the time limit Slurm signals this script. Passed on, that makes the run save and stop.
rllib-ntk "$@" --address "$address" &
run=$!
trap 'kill -TERM "$run"; wait "$run"; exit' TERM
wait "$run"
