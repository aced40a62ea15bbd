#!/usr/bin/env bash
# Installs llama.cpp and a model into a folder, unless they are there: prepare.sh FOLDER smollm2|smollm3. It needs
# micromamba, curl, Python 3 and up to 22 GB of disk while it runs.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
case $2 in
smollm2) repository=SmolLM2-1.7B-Instruct files=(model.safetensors) ;;
smollm3) repository=SmolLM3-3B files=(model-0000{1,2}-of-00002.safetensors chat_template.jinja) ;;
*) echo "The model must be smollm2 or smollm3, not $2." >&2 && exit 2 ;;
esac
mkdir -p "$1"
cd "$1"

[[ -x llama/bin/llama-server ]] || micromamba create -y -q -p "$PWD/llama" --override-channels -c conda-forge 'llama.cpp=*=cpu*'

[[ -f $2.gguf ]] && exit
mkdir -p "$repository"
for file in config.json tokenizer.json tokenizer_config.json "${files[@]}"; do
  [[ -f $repository/$file ]] && continue
  curl -fL -o "$repository/$file.part" "https://huggingface.co/HuggingFaceTB/$repository/resolve/main/$file"
  mv "$repository/$file.part" "$repository/$file"
done
python3 -m venv venv
venv/bin/pip install -q 'gguf~=0.19.0'
venv/bin/python "$here/convert.py" "$repository" f16.gguf
llama/bin/llama-quantize f16.gguf "$2.part" Q8_0
mv "$2.part" "$2.gguf"
rm -r f16.gguf "$repository"
