#!/bin/bash
# Runs a driver on a Ray cluster of the job's nodes, and ends with the driver's exit status.
#
#     sbatch --nodes=4 ray.sbatch python driver.py
#
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
set -e
: "${1:?give the command of the driver after this script, such as python driver.py}"

# Even with its usage statistics off, Ray asks cloud metadata addresses unless this file exists.
export RAY_USAGE_STATS_ENABLED=0
[[ -e ~/ray_bootstrap_config.yaml ]] || touch ~/ray_bootstrap_config.yaml

ray_node() {
    set -e
    local place=$NODE_RANK port=$MASTER_PORT
    export RAY_ADDRESS=$SDRV_RANK0_ADDR:$port
    # Ray's tasks are no ranks of this world, and frameworks must not take them for such.
    unset RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT OMP_NUM_THREADS \
        "${!PET_@}" "${!TORCHELASTIC_@}"

    # Ray uses the head's path on all nodes. A link gives each its own folder, even if /tmp is shared.
    local temp=/dev/shm/ray-$SLURM_JOB_ID-$port
    ln -sfn "$(mktemp -d -t "ray-$SLURM_JOB_ID-$place-XXXX")" "$temp"

    # Port 0 is any free port.
    local node=(
        --node-ip-address "$SDRV_ADDR" --num-cpus "$SLURM_CPUS_ON_NODE"
        --min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0
    )
    if ((place > 0)); then
        exec ray start --address "$RAY_ADDRESS" "${node[@]}" --block >/dev/null
    fi
    # With grpc, Ray would open port 10001 for remote drivers. Without it, Ray refuses this flag.
    python -c 'import grpc' 2>/dev/null && node+=(--ray-client-server-port 0)
    ray start --head --port "$port" --temp-dir "$temp" --include-dashboard false "${node[@]}" >/dev/null

    # A placement group with a bundle on each node is ready as soon as the last node has joined.
    python -W ignore -c '
import os, ray
ray.init(logging_level="error")
group = ray.util.placement_group([{"CPU": 0.01}] * int(os.environ["NNODES"]), "STRICT_SPREAD")
assert group.wait(600), "not all nodes have joined the Ray cluster"
ray.util.remove_placement_group(group)'
    exec "$@"
}
export -f ray_node

# Ray's daemons do not end on TERM once the head has gone, so KILL follows soon.
srun sdrv-client --end-with 0 --grace 5s -- bash -c 'ray_node "$@"' - "$@"
