#!/bin/bash
# Trains on all nodes but one, which takes over if another is lost, unless that is the first: it runs
# this script and the server. A failed rank restarts them all from the last checkpoint.
# With GPUs, use --nproc-per-node gpu.
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --no-kill
set -e

eval "$(sdrv-server --detach)"

# srun fails if any task was lost or killed for memory, even when the world went on to finish. So
# sdrv-ctl has the last word, and the job ends COMPLETED if the training did.
srun --no-kill \
    sdrv-client --nodes $((SLURM_JOB_NUM_NODES - 1)) --nproc-per-node 2 --max-restarts 3 -- \
    python3 train.py --checkpoint "model-$SLURM_JOB_ID.pt" "$@" ||
    sdrv-ctl report --exit-status
