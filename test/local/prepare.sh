#!/usr/bin/env bash
# Installs llama.cpp and SmolLM2-1.7B-Instruct into the folder $1, unless they are there. It needs micromamba, curl,
# Python 3 and about 12 GB of disk while it runs.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cd "$1"

[[ -x llama/bin/llama-server ]] || micromamba create -y -q -p "$PWD/llama" --override-channels -c conda-forge 'llama.cpp=*=cpu*'

model=smollm2-1.7b-instruct-q8_0.gguf
[[ -f $model ]] && exit
mkdir -p hf
for file in config.json tokenizer.json tokenizer_config.json model.safetensors; do
  [[ -f hf/$file ]] && continue
  curl -fL -o "hf/$file.part" "https://huggingface.co/HuggingFaceTB/SmolLM2-1.7B-Instruct/resolve/main/$file"
  mv "hf/$file.part" "hf/$file"
done
python3 -m venv venv
venv/bin/pip install -q 'gguf~=0.19.0'
venv/bin/python "$here/convert.py" hf f16.gguf
llama/bin/llama-quantize f16.gguf "$model.part" Q8_0
mv "$model.part" "$model"
rm -r f16.gguf hf
