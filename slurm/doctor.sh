#!/bin/bash
# Check that a job will work on these nodes:  sbatch --nodes=4 slurm/doctor.sh [options of `bgnmt doctor`]
# Give sbatch the same partition and node shape as for training, with one task for each GPU.
#SBATCH --job-name=bgnmt-doctor
#SBATCH --output=bgnmt-%j.out
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gres=gpu:8
#SBATCH --cpus-per-task=4
#SBATCH --mem=0
#SBATCH --time=00:15:00

# Slurm runs a copy of this file. launch.sh is beside the original, or where bgnmt is installed.
script_folder=$(squeue -h -j "$SLURM_JOB_ID" -o %o | sed -En '1s|/[^/]*\.[a-z]+( .*)?$||p')
for folder in "$script_folder" slurm "$("${BGNMT_PYTHON:-python}" -P -m bgnmt slurm-folder 2>/dev/null)"; do
    grep -qs BGNMT_PYTHON "$folder/launch.sh" && break
done || { echo "Error: Cannot find bgnmt. Activate it, or check BGNMT_PYTHON." >&2; exit 1; }
source "$folder/launch.sh"

bgnmt doctor "$@"
