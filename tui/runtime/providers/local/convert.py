"""A script that quantises a SmolLM model's safetensors weights into one GGUF file.

    python -I convert.py WEIGHTS_FOLDER OUT.gguf Q4_0|Q8_0

It prints the fraction done after each tensor, and so ends when its reader has gone.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

# By `model_type`: llama.cpp's architecture, and its name for the tokenizer's splitting rules.
FAMILIES = {
    "smollm3": (gguf.MODEL_ARCH.SMOLLM3, "smaug-bpe"),
    "llama": (gguf.MODEL_ARCH.LLAMA, "smollm"),
}
ROWS_AT_ONCE = 128


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_vocabulary(writer: gguf.GGUFWriter, source: Path, size: int) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    known = {n: (text, gguf.TokenType.NORMAL) for text, n in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        role = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        known[added["id"]] = (added["content"], role)
    tokens = [known.get(n, (f"[PAD{n}]", gguf.TokenType.UNUSED)) for n in range(size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([role for _, role in tokens])
    special = gguf.SpecialVocab(source, load_merges=True)
    special.add_special_token["bos"] = False  # the chat template opens the prompt itself
    special.add_to_gguf(writer, quiet=True)


def kind_for(name: str, tensor: LocalTensor, quant: Kind) -> Kind:
    if len(tensor.shape) == 1:
        return Kind.F32
    # The embedding doubles as the output layer, where rounding costs the most.
    return Kind.Q8_0 if "embed_tokens" in name else quant


def row_order(name: str, rows: int, config: dict[str, Any]) -> NDArray[np.intp]:
    """Rotary embedding pairs a head's two halves in the source, and neighbours in llama.cpp."""
    order = np.arange(rows)
    if not name.endswith(("q_proj.weight", "k_proj.weight")):
        return order
    head = config["hidden_size"] // config["num_attention_heads"]
    return order.reshape(-1, 2, head // 2).transpose(0, 2, 1).ravel()


def quantise(name: str, tensor: LocalTensor, kind: Kind, config: dict[str, Any]) -> NDArray[Any]:
    """A few rows at a time, since the embedding alone is a gigabyte in floats."""
    if tensor.dtype != "BF16":
        sys.exit(f"{name} is {tensor.dtype}, and only BF16 weights can be converted")
    rows = np.asarray(tensor.mmap_bytes()).reshape(-1, tensor.shape[-1] * 2)
    order = row_order(name, len(rows), config)
    packed = np.empty(gguf.quant_shape_to_byte_shape((len(rows), tensor.shape[-1]), kind), np.uint8)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        batch = slice(start, start + ROWS_AT_ONCE)
        floats = gguf.dequantize(rows[order[batch]], Kind.BF16)
        packed[batch] = gguf.quantize(floats, kind).view(np.uint8)
    return packed


def convert(source: Path, target: Path, quant: Kind) -> None:
    config = json.loads((source / "config.json").read_bytes())
    architecture, splitting = FAMILIES[config["model_type"]]
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quant.name}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_tokenizer_pre(splitting)
    add_shape(writer, config)
    add_vocabulary(writer, source, config["vocab_size"])

    tensors: dict[str, LocalTensor] = {}
    for shard in sorted(source.glob("*.safetensors")):
        tensors |= SafetensorsLocal(shard).tensors
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for name, tensor in tensors.items():
        kind = kind_for(name, tensor, quant)
        size = int(np.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind)))
        renamed = names[name.removesuffix(".weight")] + ".weight"
        writer.add_tensor_info(renamed, tensor.shape, np.dtype(np.float32), size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    done, total = 0, sum(tensor.data_range.size for tensor in tensors.values())
    for name, tensor in tensors.items():
        writer.write_tensor_data(quantise(name, tensor, kind_for(name, tensor, quant), config))
        done += tensor.data_range.size
        print(done / total, flush=True)
    writer.close()
    with target.open("rb") as written:
        os.fsync(written.fileno())


if __name__ == "__main__":
    os.setpgrp()  # Ctrl+C is for koda
    convert(Path(sys.argv[1]), Path(sys.argv[2]), Kind[sys.argv[3]])
