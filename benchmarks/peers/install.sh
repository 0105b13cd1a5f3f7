#!/bin/sh
# Installs the peers, and koda from this checkout as a user would get it, into one folder.
# It needs uv, and npm with Node.js 24. Set PYTHON to choose the interpreter that koda runs on.
set -eu
checkout=$(cd "$(dirname "$0")/../.." && pwd)
peers="${XDG_CACHE_HOME:-$HOME/.cache}/koda-peers"
mkdir -p "$peers/bin"
cd "$peers"

ln -sf "$(command -v node)" bin/node
[ $# -gt 0 ] || set -- koda codex pi opencode
for agent; do
    case $agent in
    koda)
        uv venv --quiet --clear --python "${PYTHON:-python3}" koda
        uv pip install --quiet --compile-bytecode --reinstall --python koda/bin/python "$checkout"
        ;;
    codex) npm install --silent --prefix codex @openai/codex@0.177.4 ;;
    pi) npm install --silent --prefix pi @earendil-works/pi-coding-agent@1.11.0 ;;
    opencode) npm install --silent --prefix opencode @opencode/cli@2.2.5 ;;
    *)
        echo "There is no agent named $agent. Choose koda, codex, pi or opencode." >&2
        exit 2
        ;;
    esac
done
