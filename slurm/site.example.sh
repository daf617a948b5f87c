# Copy this to slurm/site.sh, which git ignores. Each job runs it first.
# Partition and account are sbatch options, or SBATCH_PARTITION and SBATCH_ACCOUNT in your shell.

# module load cuda
# source "$HOME/miniconda3/etc/profile.d/conda.sh" && conda activate bgnmt
# export BGNMT_PYTHON=$HOME/envs/bgnmt/bin/python

# The network between the nodes, if a host name does not resolve to it:
# export NCCL_SOCKET_IFNAME=ib0 GLOO_SOCKET_IFNAME=ib0

# The node's own disk, for compile caches, if that is not /tmp:
# export TMPDIR=/local/$USER
