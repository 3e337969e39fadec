#!/bin/sh
# Install torch's CPU build, which saves several GB, for the Python in the folder $1.
# It is taken from pip's own sources if they have it, or else through uv, which knows where PyTorch keeps it.
set -eu
"$1/python" -m pip install -q 'torch==2.13.0+cpu' 2>/dev/null && exit
"$1/python" -m pip install -q uv
"$1/python" -m uv pip install -q --python "$1/python" --torch-backend cpu torch
