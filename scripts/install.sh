#!/usr/bin/env bash
# install.sh VENV EXTRAS: install this checkout, editable, into VENV, which is made if need be.
#
#   PYTHON        the interpreter for a new VENV (default python3)
#   TORCH_BUILD   cpu or default; unset, it is cpu on Linux without an NVIDIA GPU
#   TORCH_INDEX   where CPU builds are, if pip's own configuration offers none
#   CONSTRAINTS   the versions to install (default: the tested set); empty for the newest
set -euo pipefail

refuse() { echo "${0##*/}: $1" >&2; exit 2; }

[[ $# == 2 ]] || refuse "usage: ${0##*/} VENV EXTRAS"
[[ ${TORCH_BUILD:-cpu} =~ ^(cpu|default)$ ]] || refuse "TORCH_BUILD must be cpu or default"
venv=$1 extras=$2
checkout=$(cd "$(dirname "$0")/.." && pwd)
constraints=${CONSTRAINTS-$checkout/constraints.txt}

pip() { "$venv/bin/python" -m pip --disable-pip-version-check "$@"; }

make_venv() {
    local python=${PYTHON:-python3}
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        refuse "tsbatch needs Python 3.11 or newer. Name one, as in: make demo PYTHON=python3.12"
    "$python" -m venv "$venv"
}

wants_cpu_build() {
    [[ $(uname -s) == Linux ]] || return 1 # elsewhere the default build has no CUDA
    if [[ ${TORCH_BUILD:-} ]]; then [[ $TORCH_BUILD == cpu ]]; else ! nvidia-smi -L >/dev/null 2>&1; fi
}

has_torch() {
    "$venv/bin/python" -c 'import importlib.metadata as m, sys
sys.exit(sys.argv[1] not in ("", m.version("torch").partition("+")[0]))' "$1" 2>/dev/null
}

# The default build for Linux brings gigabytes of CUDA libraries.
install_cpu_torch() {
    local version index=${TORCH_INDEX:-https://download.pytorch.org/whl/cpu}
    version=$(sed -n 's/^torch==//p' "${constraints:-$checkout/constraints.txt}")
    ! has_torch "${constraints:+$version}" || return 0
    echo "Installing the CPU build of torch $version. For the CUDA build, set TORCH_BUILD=default."
    pip install --quiet --no-deps "torch==$version+cpu" 2>/dev/null ||
        pip install --quiet --no-deps --retries 0 --timeout 10 --index-url "$index" "torch==$version+cpu" 2>/dev/null ||
        echo "Found no CPU build, in pip's own sources or at $index. Taking the default one."
}

[[ -x $venv/bin/python ]] || make_venv
pip --version >/dev/null 2>&1 || "$venv/bin/python" -m ensurepip >/dev/null # uv makes environments without it
if [[ ,$extras, == *,torch,* ]] && wants_cpu_build; then install_cpu_torch; fi
echo "Installing tsbatch[$extras] into $venv"
pip install --quiet ${constraints:+--constraint "$constraints"} --editable "${checkout}[$extras]"
