"""Converts the published weights of SmolLM2 or SmolLM3 to a 16-bit GGUF file: python convert.py FOLDER OUT.gguf

llama.cpp's own converter needs PyTorch and is not in its binary packages. This one needs only the `gguf` package.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal

folder, out = Path(sys.argv[1]), sys.argv[2]
config = json.loads((folder / "config.json").read_text())
layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
architecture = config["model_type"]

writer = gguf.GGUFWriter(out, architecture, use_temp_file=True)
writer.add_block_count(layers)
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads)
writer.add_head_count_kv(config["num_key_value_heads"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_rope_freq_base(config["rope_theta"])
writer.add_rope_dimension_count(config["hidden_size"] // heads)

tokenizer = json.loads((folder / "tokenizer.json").read_text())
added = tokenizer["added_tokens"]
ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
types = {token["content"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED for token in added}
tokens = sorted(ids, key=ids.get)
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre({"llama": "smollm", "smollm3": "smaug-bpe"}[architecture])
writer.add_token_list(tokens)
writer.add_token_types([types.get(token, gguf.TokenType.NORMAL) for token in tokens])
gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
writer.add_add_bos_token(False)

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
for shard in sorted(folder.glob("*.safetensors")):
    with SafetensorsLocal(shard) as tensors:
        for name, tensor in tensors.items():
            # bfloat16 is the upper half of a float32.
            weights = (tensor.mmap_bytes().view(np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(tensor.shape)
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                # llama.cpp's rotary embedding pairs adjacent rows, where Transformers pairs the two halves of a head.
                count = heads if "q_proj" in name else config["num_key_value_heads"]
                weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
            stored = weights if weights.ndim == 1 else weights.astype(np.float16)
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored)

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
