#!/usr/bin/env bash
# Installs a built wheel and a local git URL of this working tree, each in a new environment, and runs `ask` and
# `filter` there with no torch. With --train, each then gets the `train` extra and takes a training step on the CPU.
set -euo pipefail
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"

case "${1:-}" in
    "" | --train) ;;
    *) echo "usage: sh/check_install.sh [--train]" >&2 && exit 2 ;;
esac
python=${PYTHON:-$root/.venv/bin/python}
command -v "$python" >/dev/null || python=${PYTHON:-python3}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

quietly() {
    "$@" >"$work/log" 2>&1 || { tail -n 40 "$work/log" >&2 && exit 1; }
}

# use ENVIRONMENT light|train: in a new folder, and with none of the shell's settings for runs of its own.
use() {
    cd "$(mktemp -d "$work/run.XXXXXX")"
    env -i HOME="$HOME" PATH="$work/$1/bin:$PATH" TMPDIR="${TMPDIR:-/tmp}" LANG=C.UTF-8 HF_HUB_OFFLINE=1 \
        "$work/$1/bin/python" "$work/driver/use.py" "$2" "$work/source/configs"
    cd "$work"
}

mkdir -p "$work/source" "$work/driver/tests/support"
git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --files-from - --ignore-failed-read -c | tar -C "$work/source" -x
cp "$work/source/tests/installed/use.py" "$work/driver"
# A regular package, since the train extra brings another named `tests` that would win over a bare folder.
touch "$work/driver/tests/__init__.py"
cp "$work"/source/tests/support/{asking,openai_server}.py "$work/driver/tests/support"
cd "$work"
quietly git -C source init
quietly git -C source add --all
quietly git -C source -c user.name=check -c user.email=check@example.invalid -c commit.gpgsign=false commit -m Copy

quietly "$python" -m venv wheel
quietly "$python" -m venv git
quietly wheel/bin/pip wheel --no-deps --wheel-dir dist ./source
wheel_url=file://$(echo "$work"/dist/contextpilot-*.whl)
git_url=git+file://localhost$work/source # An older pip wants a host in `name[extra] @ URL`.

echo "=== A wheel, with the tested versions ==="
quietly wheel/bin/pip install --constraint source/constraints.txt "$wheel_url"
use wheel light
echo "=== A git URL, with the newest versions allowed ==="
quietly git/bin/pip install "$git_url"
use git light

if [[ ${1:-} == --train ]]; then
    # One environment for both, since torch and verl take minutes to install.
    for url in "$wheel_url" "$git_url"; do
        echo "=== The train extra, from $url ==="
        quietly wheel/bin/pip uninstall --yes contextpilot
        quietly wheel/bin/pip install --constraint source/constraints.txt "contextpilot[train] @ $url"
        use wheel train
    done
fi
echo "=== The installs work ==="
