#!/bin/bash
# Goes on from a checkpoint after pre-emption (TERM) or the time limit (USR1, two minutes before).
# On either signal the trainer saves, and exits with 128 plus the signal's number.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --requeue
#SBATCH --signal=USR1@120
#SBATCH --open-mode=append

# Slurm may kill the trainers as soon as this script has gone.
trap : TERM

srun sdrv-client -- python3 train.py --checkpoint "model-$SLURM_JOB_ID.pt" "$@"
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
