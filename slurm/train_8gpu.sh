#!/bin/bash
# Train on one node with 8 GPUs:  sbatch slurm/train_8gpu.sh [options of `bgnmt train`]
# For nodes with 4 GPUs, add --gres=gpu:4 --ntasks-per-node=4 before the script's name.
#SBATCH --job-name=bgnmt-train
#SBATCH --output=bgnmt-%j.out
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=8
#SBATCH --gres=gpu:8
#SBATCH --cpus-per-task=4
#SBATCH --mem=0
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

launch train "$@"
