# Sourced by run.sh and test.sh: sets $root, and $venv to an environment with mmfit in it.
# MMFIT_VENV moves the environment, and PYTHON chooses the interpreter that it is made from.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${MMFIT_VENV:-$root/.venv}

# once NAME COMMAND...: run the command unless it has succeeded for this setup.cfg and checkout.
once() {
    local marker=$venv/.mmfit-$1 stamp
    stamp="$root $(cksum <"$root/setup.cfg")"
    shift
    if [[ ! -f $marker || $(<"$marker") != "$stamp" ]]; then
        "$@" >&2
        echo "$stamp" >"$marker"
    fi
}

install_standalone() {
    echo "Installing mmfit and torch into $venv. This happens once and takes a few minutes."
    [[ -x $venv/bin/pip ]] || "${PYTHON:-python3}" -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet --editable "$root[standalone]"
}

once standalone install_standalone
