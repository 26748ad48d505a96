#!/bin/sh
# The GPU's tests and benchmarks. Needs the dev extra installed, and no data and no network.
set -eu
cd "$(dirname "$0")/.."
python -c 'import torch; print(torch.cuda.get_device_name())'
python -m pytest -m gpu
python benchmarks/speed_step.py --device cuda
python benchmarks/speed_run.py --device cuda
python benchmarks/speed_predict.py --device cuda --files 20000
python benchmarks/memory.py --device cuda --train 90000
