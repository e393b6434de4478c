#!/usr/bin/env bash
# Create the two environments that people really train in, with compiled mmcv, for the tests
# marked real_stacks. They go in $MMFIT_REAL_STACKS (default: .stacks) and are kept.
# With --without-mmfit, leave out the one step that writes into the checkout.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
stacks=${MMFIT_REAL_STACKS:-$root/.stacks}
stamp=$(cat "$root/tools/real_stacks.sh" "$root/setup.cfg" | cksum)
without_mmfit=${1:-}

is_done() {
    [[ -f $1 && $(<"$1") == "$stamp" ]]
}

install_packages() {
    local prefix=$stacks/$1 conda_packages pip_packages
    read -ra conda_packages <<<"$2"
    read -ra pip_packages <<<"$3"
    if ! command -v micromamba >/dev/null; then
        echo 'The real stacks come from conda-forge: install micromamba and run this again.' >&2
        exit 2
    fi
    echo "Creating the $1 training environment in $prefix" >&2
    local action=create
    [[ -d $prefix/conda-meta ]] && action=install
    # torch 1.13 and 2.1 were built against numpy 1 and import from pkg_resources.
    micromamba "$action" --quiet --yes --prefix "$prefix" --override-channels -c conda-forge \
        python=3.10 pip 'numpy<2' 'setuptools<70' "${conda_packages[@]}" >&2
    "$prefix/bin/python" -m pip install --quiet 'numpy<2' pytest "${pip_packages[@]}" >&2
}

provision() {
    local prefix=$stacks/$1
    if ! is_done "$prefix/.packages-stamp"; then
        install_packages "$@"
        echo "$stamp" >"$prefix/.packages-stamp"
    fi
    if [[ -z $without_mmfit ]] && ! is_done "$prefix/.mmfit-stamp"; then
        "$prefix/bin/python" -m pip install --quiet --editable "$root" >&2
        echo "$stamp" >"$prefix/.mmfit-stamp"
    fi
}

mkdir -p "$stacks"
provision mmcv1 \
    'mmcv-full=1.7.1=cpu* pytorch=1.13=cpu* torchvision=0.14=cpu* yapf=0.40.1' \
    'mmdet==2.28.2 mmsegmentation==0.30.0 mmcls==0.25.0'
provision mmengine \
    'mmcv=2.1.0=cpu* pytorch=2.1=cpu* torchvision=0.16=cpu*' \
    'mmdet==3.3.0 mmsegmentation==1.2.2 mmpretrain==1.2.0 opencv-python-headless<4.12 ftfy fairscale'
