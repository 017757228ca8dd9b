#!/bin/bash
# A run that nobody watches. It checks its nodes before each attempt, restarts after a crash or a hang,
# keeps a spare for a node that is bad or lost, and is requeued after pre-emption or at the time limit.
# On TERM or USR1 the trainer saves, and exits with 128 plus the signal's number.
#
#     sbatch --exclude="$(sdrv-ctl suspects --hostlist)" unattended.sbatch
#
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --signal=USR1@120
#SBATCH --open-mode=append

: "${RANKS_PER_NODE:=2}"  # With GPUs, write gpu.
: "${STALL_TIMEOUT:=15m}" # Longer than any pause that is normal for your trainer.

eval "$(sdrv-server --detach)" || exit

# srun fails if any task was lost or killed for memory, even when the world went on to finish. So
# sdrv-ctl has the last word; --rdzv keeps it from reading the report of a run before a requeue.
srun --no-kill \
    sdrv-client --nodes $((SLURM_JOB_NUM_NODES - 1)) --nproc-per-node "$RANKS_PER_NODE" \
    --check 'sdrv-ctl doctor' --stall-timeout "$STALL_TIMEOUT" --max-restarts 10 -- \
    python3 train.py --checkpoint "model-$SLURM_JOB_ID.pt" "$@" ||
    sdrv-ctl report --exit-status --rdzv "$SDRV_RDZV"
status=$?

# Slurm does not requeue a pre-empted job that ends within its grace time. A job that is no longer
# RUNNING has been requeued already, or cancelled.
job=$(scontrol show job "$SLURM_JOB_ID")
if [[ $job == *JobState=RUNNING* ]]; then
    if ((status == 128 + $(kill -l USR1))) || [[ $status != 0 && $job == *PreemptTime=[0-9]* ]]; then
        scontrol requeue "$SLURM_JOB_ID"
    fi
fi
exit $status
