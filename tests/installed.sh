#!/usr/bin/env bash
# The built wheel must run the demo outside the checkout, beside packages with the same names as ours.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

python3 -m venv "$work/venv"
"$work/venv/bin/pip" wheel --quiet --no-deps --wheel-dir "$work" "$checkout"
"$work/venv/bin/pip" install --quiet --constraint "$checkout/requirements.lock" "$work"/tauserve-*.whl

mkdir "$work/project" && cd "$work/project"
for name in models service migrations; do
    mkdir "$name" && echo "raise SystemExit('the wrong $name was imported')" >"$name/__init__.py"
done
"$work/venv/bin/tauserve" demo --exit --port 0 | tee demo.txt
grep --quiet "The effect differs between users" demo.txt
