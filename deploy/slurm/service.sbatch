#!/bin/bash
# An HTTP service on the first node, and trainers that call it on the others. If either crashes, both
# start again. The job ends when the trainers have finished.
#SBATCH --nodes=3
set -e

# All roles need the same values of these flags.
export SDRV_END_WITH=trainer SDRV_MAX_RESTARTS=${SDRV_MAX_RESTARTS:-3}

trainer_nodes=$((SLURM_JOB_NUM_NODES - 1))
srun --nodes=1 --ntasks=1 \
    sdrv-client --role labels -- python3 serve_labels.py \
    : --nodes=$trainer_nodes --ntasks=$trainer_nodes \
    sdrv-client --role trainer --nproc-per-node "${RANKS_PER_NODE:-2}" -- \
    python3 train_on_labels.py "$@"
