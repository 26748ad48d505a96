#!/bin/sh
# Installs bvcr into .venv, then trains, exports and predicts on the built-in sample.
set -eu
cd "$(dirname "$0")/.."
python3 -m venv .venv
.venv/bin/pip install --quiet --editable '.[all]'

.venv/bin/bvcr-train --target clipart --shots 3
.venv/bin/bvcr-export model.onnx
.venv/bin/bvcr-predict bvcr-sample/clipart/mug
