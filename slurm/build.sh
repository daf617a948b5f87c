#!/bin/bash
# Make a model in stages, on one GPU:
#   sbatch slurm/build.sh [arguments of `bgnmt build`]
#SBATCH --job-name=bgnmt-build
#SBATCH --output=bgnmt-%j.out
#SBATCH --ntasks=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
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

launch build "$@"
