#!/usr/bin/env bash
# Converts a model as a Slurm job array, in which each task writes one shard:
#
#     sbatch --array=1-8 --cpus-per-task=16 slurm-array.sh MODEL --type Q4_K_M -o model.gguf
#
# The arguments are those of `quantplan run`, and every node must see the same files. A task that
# is requeued goes on where it stopped. To run some tasks again, give the whole count as well:
#
#     QUANTPLAN_PARTS=8 sbatch --array=3,5 slurm-array.sh MODEL --type Q4_K_M -o model.gguf
#
# QUANTPLAN names the program, if it is not on the PATH.
#
#SBATCH --job-name=quantplan
#SBATCH --nodes=1
#SBATCH --requeue
#SBATCH --output=quantplan-%A-%a.log
set -euo pipefail

fail() {
    echo "slurm-array.sh: $*" >&2
    exit 2
}

[[ -v SLURM_ARRAY_TASK_ID ]] || fail "submit this with sbatch --array=1-N"
[[ -v QUANTPLAN_PARTS ]] ||
    ((${SLURM_ARRAY_TASK_MIN:?} == 1 && SLURM_ARRAY_TASK_MAX == SLURM_ARRAY_TASK_COUNT)) ||
    fail "number the tasks from 1 to N, or set QUANTPLAN_PARTS to N"

exec "${QUANTPLAN:-quantplan}" run --threads "${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}" \
    --part "$SLURM_ARRAY_TASK_ID/${QUANTPLAN_PARTS:-$SLURM_ARRAY_TASK_COUNT}" "$@"
