#!/usr/bin/env bash
# Run mmfit from this checkout, setting up on first use: tools/run.sh fit CONFIG --gpu t4
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
exec "$venv/bin/mmfit" "$@"
