#!/usr/bin/env bash
# Run the tests, setting up on first use. Arguments go to pytest. With --real-stacks, also create
# the training environments with compiled mmcv (this needs micromamba) and run their tests. With
# --slow, also run the slower tests, and with --exhaustive as well every job on the simulated card.
set -euo pipefail
tools=$(dirname "${BASH_SOURCE[0]}")

# Each install keeps about one core busy, so they run side by side.
real_stacks_job=
if [[ " $* " == *' --real-stacks '* ]]; then
    "$tools/real_stacks.sh" --without-mmfit &
    real_stacks_job=$!
fi
source "$tools/environment.sh"

install_test_tools() {
    "$venv/bin/python" -m pip install --quiet --editable "$root[dev]"
    # For the hook's tests. Its dependencies would add a second OpenCV and a second mmengine.
    "$venv/bin/python" -m pip install --quiet --no-deps mmcv-lite==2.1.0
}

once dev install_test_tools
"$venv/bin/mmfit" setup >/dev/null
if [[ -n $real_stacks_job ]]; then
    wait "$real_stacks_job"
    "$root/tools/real_stacks.sh"
fi
cd "$root"
"$venv/bin/python" -m compileall -q mmfit # every worker and stack imports it afresh
"$venv/bin/python" -m tests.support.card
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}
exec "$venv/bin/python" -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
