#!/usr/bin/env bash
# Serves the local model on loopback: serve.sh [PORT] [CONTEXT_WINDOW]. LOCAL_MODEL_DIR says where the files are kept.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
folder=${LOCAL_MODEL_DIR:-$here/../../.cache/local-model}
bash "$here/prepare.sh" "$folder"
exec "$folder/llama/bin/llama-server" --model "$folder/smollm2-1.7b-instruct-q8_0.gguf" --alias smollm2 \
  --jinja --chat-template-file "$here/smollm2.jinja" --temp 0 --ctx-size "${2:-4096}" --parallel 1 \
  --host 127.0.0.1 --port "${1:-8080}" --offline --no-webui
