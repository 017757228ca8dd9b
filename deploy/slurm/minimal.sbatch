#!/bin/bash
# One rank for each task. With GPUs, ask for as many as tasks: --gpus-per-node=2.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2

srun sdrv-client -- python3 train.py "$@"
