#!/bin/sh
# The paper recipe, cut down for a CPU, with and without its two consistency losses.
# Each run goes through export and predict. Usage: sh paper_reduced.sh PACS_ROOT OUT_FOLDER
set -eu
mkdir -p "$2"
for weight in 1 0; do
    run=$2/consistency-$weight
    printf 'head_learning_rate = 5e-3\nintra_weight = %s\ninter_weight = %s\n' $weight $weight >"$run.toml"
    bvcr-train --data "$1" --source photo --target cartoon --shots 3 --recipe paper \
        --backbone resnet18.tv_in1k --image-size 64 --steps 160 --config "$run.toml" --out "$run"
    bvcr-export "$run.onnx" --run "$run"
    bvcr-predict "$1/cartoon" --model "$run.onnx" --output "$run.csv"
    python "$(dirname "$0")/score_predictions.py" "$run" "$run.csv"
done
