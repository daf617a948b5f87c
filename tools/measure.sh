#!/usr/bin/env bash
# The measurements that need a GPU, one command each:
#
#     tools/measure.sh STAGE CORPORA [--set KEY=VALUE ...]
#
# CORPORA holds europarl/{train.bg.gz,train.en.gz,mono.en.gz,dev.bg,dev.en,test.bg,test.en},
# {other,general,lexicons}/NAME.{bg,en}.gz, general/mono.en.gz and eval/flores-dev.{bg,en}. The
# results go under runs/measure, and a stage resumes if it is run again. The settings apply to every
# run, to rehearse at a small size.
set -euo pipefail

stages="default, augmented, baselines, shapes, zero, training-speed or translation-speed"
stage=${1:?"Name a stage: $stages"} corpora=${2:?Name the folder of corpora}
settings=("${@:3}")
tools=$(dirname "$0") out=runs/measure europarl=$corpora/europarl
train=(--train "$europarl"/train.{bg,en}.gz)
dev=("$europarl"/dev.{bg,en}) test=("$europarl"/test.{bg,en}) flores=("$corpora"/eval/flores-dev.{bg,en})

prepare() {
    bgnmt prepare --out "$out/$1/data" --valid "${dev[@]}" "${@:2}" "${settings[@]}" \
        --exclude "${test[@]}" "${flores[@]}"
}

fit() {
    time bgnmt train --data "$out/$1/data" --run "$out/$1/run" "${@:2}"
}

score() {
    echo "$1, on $2:"
    bgnmt evaluate "$out/$1/run" --source "$2" --reference "$3" --confidence
}

case $stage in
default)
    prepare default "${train[@]}"
    fit default
    score default "${test[@]}"
    ;;
augmented)
    others=()
    for bg in "$corpora"/{other,general,lexicons}/*.bg.gz; do
        others+=(--train "$bg" "${bg%.bg.gz}.en.gz")
    done
    bgnmt build "${train[@]}" --weight "${train[1]}" 2 "${others[@]}" --in-domain "${train[1]}" \
        --monolingual "$europarl/mono.en.gz" --monolingual "$corpora/general/mono.en.gz" \
        --valid "${dev[@]}" --test "${test[@]}" --test "${flores[@]}" --out "$out/augmented" \
        "${settings[@]}"
    ;;
baselines)
    for name in architectures baseline; do
        bgnmt sweep $name "${train[@]}" --valid "${dev[@]}" --test "${test[@]}" \
            --out "$out/sweep-$name" "${settings[@]}"
    done
    ;;
shapes)
    bgnmt sweep shapes "${train[@]}" --valid "${dev[@]}" --test "${dev[@]}" \
        --out "$out/sweep-shapes" "${settings[@]}"
    ;;
zero)
    for zero in zero1 zero2 zero3; do
        run=$out/$zero/run
        bgnmt train --sample --run "$run" --deepspeed_config $zero --stop-after 10 "${settings[@]}"
        bgnmt train --run "$run"
        [[ -d $out/$zero/mean ]] || bgnmt consolidate "$run" --average 2 --out "$out/$zero/mean"
        echo "Жената купува книга." | bgnmt translate "$out/$zero/mean"
    done
    ;;
training-speed)
    benchmark=(python "$tools/benchmark_training.py" "${train[@]}" "${settings[@]}")
    "${benchmark[@]}" ${EOLE:+--eole "$EOLE"} ${SOCKEYE:+--sockeye "$SOCKEYE"}
    "${benchmark[@]}"  # again, to time the start with a warm compile cache
    "${benchmark[@]}" --batch-tokens 1024
    "${benchmark[@]}" --recipe large --batch-tokens 32768 --updates 100
    ;;
translation-speed)
    prepare portable "${train[@]}" --recipe portable
    fit portable
    python "$tools/benchmark_translation.py" "$out/portable/run" --source "${test[0]}" --reference "${test[1]}"
    ;;
*)
    echo "There is no stage $stage. Name $stages." >&2
    exit 2
    ;;
esac
