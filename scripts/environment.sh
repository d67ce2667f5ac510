# Sourced by the other scripts. Moves to the root of the checkout, and defines `use_environment`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# use_environment [EXTRA]: put a virtual environment on PATH, with this checkout installed in it.
# It is .venv unless ARMLET_VENV names another, and is made or updated only when it must be.
use_environment() {
    local venv=${ARMLET_VENV:-$PWD/.venv} extra=${1:-}
    local stamp=$venv/armlet-${extra:-base}.stamp wanted
    wanted=$(pwd && cksum pyproject.toml)
    if [[ ! -x $venv/bin/pip ]]; then
        "${PYTHON:-python3}" -c 'import sys
sys.exit("Armlet needs Python 3.11 or later: set PYTHON." if sys.version_info < (3, 11) else 0)'
        "${PYTHON:-python3}" -m venv "$venv"
    fi
    if [[ ! -f $stamp || $(<"$stamp") != "$wanted" ]]; then
        echo "Installing Armlet and its dependencies into $venv" >&2
        "$venv/bin/pip" install --quiet --disable-pip-version-check --editable ".${extra:+[$extra]}"
        echo "$wanted" >"$stamp"
    fi
    PATH=$venv/bin:$PATH
}

# show COMMAND...: print a command, then run it.
show() {
    printf '\n$ %s\n' "$*"
    "$@"
}
