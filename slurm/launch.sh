# shellcheck shell=bash
# Sourced by the job scripts. It reads site.sh, finds Python, and defines `bgnmt` and `launch`.

set -euo pipefail
slurm_folder=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
MAX_STALLS=3  # requeues in a row after a rank has stopped answering

fail() {
    echo "Error: $*" >&2
    exit 1
}

# A copied job script may have a site.sh of its own beside it.
for site in "${script_folder:-$slurm_folder}/site.sh" "$slurm_folder/site.sh"; do
    if [[ -f $site ]]; then
        set +u  # `module` and `conda` read unset variables
        # shellcheck source=/dev/null
        source "$site"
        set -u
        break
    fi
done

# These two are arrays, or plain strings that are split at spaces.
for name in BGNMT_SRUN_OPTIONS BGNMT_CONTAINER; do
    if [[ $(declare -p $name 2>/dev/null) != "declare -a"* ]]; then
        words=${!name:-}
        unset $name
        read -ra "${name?}" <<<"$words"
    fi
done

has_bgnmt() {
    "$1" -P -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("bgnmt"))' 2>/dev/null
}

if [[ -n ${BGNMT_CONTAINER[*]:-} || ${BGNMT_SRUN_OPTIONS[*]:-} == *--container* ]]; then
    python=${BGNMT_PYTHON:-python}  # it is inside the container, so it cannot be checked here
elif [[ -n ${BGNMT_PYTHON:-} ]]; then
    python=$BGNMT_PYTHON
    has_bgnmt "$python" || fail "BGNMT_PYTHON is $python, which is not a Python that has bgnmt."
elif has_bgnmt python; then
    python=$(command -v python)
else
    python=$(dirname "$slurm_folder")/.venv/bin/python
    has_bgnmt "$python" || fail "No Python here has bgnmt. Run 'make install', activate your" \
        "environment before sbatch, or set BGNMT_PYTHON in slurm/site.sh."
fi

# The last task of an array has the array's own number, which would name all of its tasks.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}

# Each job starts from a port of its own, below those that the kernel hands out.
free_port() {
    local port=$((20000 + SLURM_JOB_ID % 10000))
    while grep -qs ":$(printf %04X $port) " /proc/net/tcp /proc/net/tcp6; do
        port=$((port + 1))
    done
    echo $port
}

# Run a bgnmt command, with one rank for each of the job's tasks.
bgnmt() {
    MASTER_ADDR=${MASTER_ADDR:-$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)}
    MASTER_PORT=$(free_port)
    export MASTER_ADDR MASTER_PORT
    unset RANK LOCAL_RANK WORLD_SIZE
    set +u  # before bash 4.4, an empty array counts as unset
    srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
        "${BGNMT_SRUN_OPTIONS[@]}" "${BGNMT_CONTAINER[@]}" "$python" -P -u -m bgnmt "$@"
}

# A job that the user cancelled must stay cancelled, and `scontrol requeue` would revive it.
requeue() {
    if grep -Eq 'JobState=RUNNING|Reason=TimeLimit|PreemptTime=[0-9]' <<<"$(scontrol show job "$job")"
    then
        echo "Requeueing job $job to go on from its checkpoint." >&2
        scontrol requeue "$job"
    fi
}

# Run a bgnmt command that can resume, and requeue the job if it was stopped or a rank froze.
launch() {
    # srun hides the ranks' exit codes, so they leave one of these files.
    export BGNMT_STOPPED_FILE=$PWD/.bgnmt-stopped-$job BGNMT_STALLED_FILE=$PWD/.bgnmt-stalled-$job
    local stalls=$PWD/.bgnmt-stalls-$job  # a line for each stall in a row
    rm -f "$BGNMT_STOPPED_FILE" "$BGNMT_STALLED_FILE"

    # This shell must outlive the signals, and passes on one that reached it alone.
    trap 'scancel --signal=USR1 "$job" 2>/dev/null || true' USR1 TERM
    (
        trap : USR1 TERM
        bgnmt "$@"
    ) &
    local step=$! status=0
    while kill -0 "$step" 2>/dev/null; do
        wait "$step" || true
    done
    wait "$step" || status=$?

    if [[ -e $BGNMT_STALLED_FILE ]]; then
        rm -f "$BGNMT_STALLED_FILE" "$BGNMT_STOPPED_FILE"
        echo "$SLURM_JOB_NODELIST" >>"$stalls"
        if (($(wc -l <"$stalls") > MAX_STALLS)); then
            rm -f "$stalls"
            fail "The job has stalled $((MAX_STALLS + 1)) times in a row, so it is not requeued." \
                "Submit it again, with --exclude for the node named above."
        fi
        requeue
        return 1
    fi
    rm -f "$stalls"
    # 75 is a stop that could leave no file. A rank that gets USR1 in its first instant dies of it.
    if [[ -e $BGNMT_STOPPED_FILE || $status == 75 || $status == $((128 + $(kill -l USR1))) ]]; then
        rm -f "$BGNMT_STOPPED_FILE"
        requeue
        return 75
    fi
    return "$status"
}
