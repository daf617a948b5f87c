#!/bin/bash
# Prepare data on CPUs:  sbatch slurm/prepare.sh [options of `bgnmt prepare`]
#SBATCH --job-name=bgnmt-prepare
#SBATCH --output=bgnmt-%j.out
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=8G
#SBATCH --time=01:00:00

# Slurm runs a copy of this file. launch.sh is beside the original, or where bgnmt is installed.
script_folder=$(squeue -h -j "$SLURM_JOB_ID" -o %o | sed -En '1s|/[^/]*\.[a-z]+( .*)?$||p')
for folder in "$script_folder" slurm "$("${BGNMT_PYTHON:-python}" -P -m bgnmt slurm-folder 2>/dev/null)"; do
    grep -qs BGNMT_PYTHON "$folder/launch.sh" && break
done || { echo "Error: Cannot find bgnmt. Activate it, or check BGNMT_PYTHON." >&2; exit 1; }
source "$folder/launch.sh"

bgnmt prepare "$@"
