#!/bin/bash
# Run each variant of a sweep on a GPU of its own. For a file of nine variants:
#   sbatch --array=1-9 slurm/sweep.sh [arguments of `bgnmt sweep`]
#SBATCH --job-name=bgnmt-sweep
#SBATCH --output=bgnmt-%A-%a.out
#SBATCH --ntasks=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# Slurm runs a copy of this file. launch.sh is beside the original, or where bgnmt is installed.
script_folder=$(squeue -h -j "$SLURM_JOB_ID" -o %o | sed -En '1s|/[^/]*\.[a-z]+( .*)?$||p')
for folder in "$script_folder" slurm "$("${BGNMT_PYTHON:-python}" -P -m bgnmt slurm-folder 2>/dev/null)"; do
    grep -qs BGNMT_PYTHON "$folder/launch.sh" && break
done || { echo "Error: Cannot find bgnmt. Activate it, or check BGNMT_PYTHON." >&2; exit 1; }
source "$folder/launch.sh"

launch sweep "$@" ${SLURM_ARRAY_TASK_ID:+--only "$SLURM_ARRAY_TASK_ID"}
