#!/bin/bash
# Score a model on one GPU:  sbatch slurm/evaluate.sh [arguments of `bgnmt evaluate`]
#SBATCH --job-name=bgnmt-evaluate
#SBATCH --output=bgnmt-%j.out
#SBATCH --ntasks=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=00:30:00

# Slurm runs a copy of this file, so ask it where the original is.
source "$(squeue -h -j "$SLURM_JOB_ID" -o %o | sed -En '1s|/[^/]*\.sh( .*)?$||p')/launch.sh" || exit
bgnmt evaluate --device cuda "$@"
