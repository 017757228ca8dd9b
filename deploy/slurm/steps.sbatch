#!/bin/bash
# One server for all of a job's steps. It is also PyTorch's store, with a fresh one for each step.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
set -e

eval "$(sdrv-server --detach)"

checkpoint=model-$SLURM_JOB_ID.pt
srun sdrv-client --store server -- python3 train.py --checkpoint "$checkpoint" --steps 20
srun sdrv-client --store server -- python3 train.py --checkpoint "$checkpoint" --steps 50
