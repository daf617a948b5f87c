# shellcheck shell=bash
# Sourced by the job scripts beside it. It finds the environment, and defines `launch`.

set -euo pipefail
slurm_folder=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
repo=$(dirname "$slurm_folder")

if [[ -f $slurm_folder/site.sh ]]; then
    set +u  # `module` and `conda` read unset variables
    source "$slurm_folder/site.sh"
    set -u
fi

# The first Python that has bgnmt: the one named, the active environment's, or the checkout's.
find_python() {
    local check='import importlib.util as u, sys; sys.exit(not u.find_spec("bgnmt"))' candidate
    for candidate in "${BGNMT_PYTHON:-}" "$(command -v python)" "$repo/.venv/bin/python"; do
        if [[ -x $candidate ]] && "$candidate" -P -c "$check" 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "No Python here has bgnmt. Run 'make install', activate your environment before" \
        "sbatch, or set BGNMT_PYTHON in slurm/site.sh." >&2
    return 1
}
python=$(find_python)

bgnmt() {
    "$python" -P -m bgnmt "$@"
}

# Each job starts from a port of its own, below those that the kernel hands out.
free_port() {
    "$python" - $((20000 + SLURM_JOB_ID % 10000)) <<'PYTHON'
import socket, sys
port = int(sys.argv[1])
while True:
    try:
        socket.create_server(("", port)).close()
        break
    except OSError:
        port += 1
print(port)
PYTHON
}

# A job that the user cancelled must stay cancelled, and `scontrol requeue` would revive it.
should_requeue() {
    local job
    job=$(scontrol show job "$SLURM_JOB_ID")
    grep -Eq 'JobState=RUNNING|Reason=TimeLimit|PreemptTime=[0-9]' <<<"$job"
}

# Run a bgnmt command with one rank for each task. If a signal makes it save and stop, requeue.
launch() {
    MASTER_ADDR=${MASTER_ADDR:-$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)}
    MASTER_PORT=$(free_port)
    export MASTER_ADDR MASTER_PORT
    export BGNMT_STOPPED_FILE=$PWD/.bgnmt-stopped-$SLURM_JOB_ID
    unset RANK LOCAL_RANK WORLD_SIZE
    rm -f "$BGNMT_STOPPED_FILE"

    # This shell must outlive the signals, and passes on one that reached it alone.
    trap 'scancel --signal=USR1 "$SLURM_JOB_ID" 2>/dev/null || true' USR1 TERM
    srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
        "$python" -P -u -m bgnmt "$@" &
    local step=$! status=0
    while kill -0 "$step" 2>/dev/null; do
        wait "$step" || true
    done
    wait "$step" || status=$?

    # A rank that gets USR1 in its first instant has no handler yet, and dies of it.
    if [[ -e $BGNMT_STOPPED_FILE || $status == $((128 + $(kill -l USR1))) ]]; then
        rm -f "$BGNMT_STOPPED_FILE"
        if should_requeue; then
            echo "Requeueing job $SLURM_JOB_ID to go on from its checkpoint." >&2
            scontrol requeue "$SLURM_JOB_ID"
        fi
    fi
    return "$status"
}
