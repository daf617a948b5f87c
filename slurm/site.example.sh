# shellcheck shell=bash
# Copy this to slurm/site.sh, which git ignores. Each job runs it first.
# Partition and account are sbatch options, or SBATCH_PARTITION and SBATCH_ACCOUNT in your shell.

# module load cuda
# source "$HOME/miniconda3/etc/profile.d/conda.sh" && conda activate bgnmt
# export BGNMT_PYTHON=$HOME/envs/bgnmt/bin/python

# More options for every srun:
# BGNMT_SRUN_OPTIONS=(--cpu-bind=cores --label)

# An Apptainer image in which bgnmt is installed. BGNMT_PYTHON is then a path inside the image.
# BGNMT_CONTAINER=(apptainer exec --nv --bind "$PWD" "$HOME/bgnmt.sif")

# The same with Pyxis and Enroot:
# BGNMT_SRUN_OPTIONS=(--container-image="$HOME/bgnmt.sqsh" --container-mounts="$PWD:$PWD"
#     --container-workdir="$PWD")

# The network between the nodes, if a host name does not resolve to it:
# export NCCL_SOCKET_IFNAME=ib0 GLOO_SOCKET_IFNAME=ib0

# The node's own disk, for compile caches, if that is not /tmp:
# export TMPDIR=/local/$USER
