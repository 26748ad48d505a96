#!/bin/sh
# Installs bvcr and its test tools into .venv, then runs the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
python3 -m venv .venv
.venv/bin/pip install --quiet --editable '.[dev]'
OMP_NUM_THREADS=1 exec .venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
