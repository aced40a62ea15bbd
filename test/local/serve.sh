#!/usr/bin/env bash
# Serves a local model on loopback: serve.sh [PORT] [CONTEXT_WINDOW] [smollm2|smollm3]. LOCAL_MODEL_DIR says where the
# files are kept.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
folder=${LOCAL_MODEL_DIR:-$here/../../.cache/local-model}
model=${3:-smollm2}
bash "$here/prepare.sh" "$folder" "$model"
if [[ $model == smollm2 ]]; then
  options=(--chat-template-file "$here/smollm2.jinja")
else
  # Left alone, SmolLM3 reasons for hundreds of tokens, which takes minutes on a CPU.
  options=(--reasoning-budget 12 --reasoning-budget-message $'... I know what to do, and will reply now.\n')
fi
exec "$folder/llama/bin/llama-server" --model "$folder/$model.gguf" --alias "$model" --jinja "${options[@]}" \
  --temp 0 --ctx-size "${2:-4096}" --parallel 1 --host 127.0.0.1 --port "${1:-8080}" --offline --no-webui
