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

# Slurm runs a copy of this file, so ask it where the original is.
source "$(squeue -h -j "$SLURM_JOB_ID" -o %o | sed -En '1s|/[^/]*\.sh( .*)?$||p')/launch.sh" || exit
launch train "$@"
