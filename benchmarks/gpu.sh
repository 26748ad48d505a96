#!/bin/sh
# The GPU's tests and benchmarks: those that the arguments name, or all. Needs the dev extra installed,
# and no data and no network.
set -eu
cd "$(dirname "$0")/.."
python -c 'import torch; print(torch.cuda.get_device_name())'
[ $# -gt 0 ] || set -- tests jpegs torch one cold decoding serve step run memory
for row in "$@"; do
    case $row in
    tests) python -m pytest -m gpu ;;
    jpegs | torch | one | decoding) python benchmarks/speed_warm.py --device cuda --part "$row" --files 4096 --repeats 2 ;;
    cold) python benchmarks/speed_predict.py --device cuda --part cold --repeats 1 ;;
    serve) python benchmarks/speed_serve.py --device cuda --precision fp16 --files 4000 --repeats 1 ;;
    step) python benchmarks/speed_step.py --device cuda --repeats 2 ;;
    run) python benchmarks/speed_run.py --device cuda ;;
    memory) python benchmarks/memory.py --device cuda --train 90000 ;;
    *) echo "There is no row '$row'." >&2 && exit 2 ;;
    esac
done
