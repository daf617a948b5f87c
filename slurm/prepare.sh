#!/bin/bash
# Prepare data on CPUs:  sbatch slurm/prepare.sh [options of `bgnmt prepare`]
#SBATCH --job-name=bgnmt-prepare
#SBATCH --output=bgnmt-%j.out
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=8G
#SBATCH --time=01:00:00

# Slurm runs a copy of this file, so ask it where the original is.
source "$(squeue -h -j "$SLURM_JOB_ID" -o %o | sed -En '1s|/[^/]*\.sh( .*)?$||p')/launch.sh" || exit
bgnmt prepare "$@"
