import gguf
import numpy as np
import pytest


@pytest.fixture
def converted(noise_model):
    tensors = gguf.GGUFReader(noise_model).tensors
    return {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in tensors}


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("embed_tokens", "token_embd"),
        ("norm", "output_norm"),
        ("layers.0.self_attn.v_proj", "blk.0.attn_v"),
        ("layers.0.mlp.down_proj", "blk.0.ffn_down"),
    ],
)
def test_weights_keep_their_values(tensors, converted, source, target):
    expected = tensors[f"model.{source}.weight"]
    np.testing.assert_allclose(converted[f"{target}.weight"], expected, atol=0.004)


@pytest.mark.parametrize("part", ["q", "k"])
def test_the_rows_that_rotate_together_become_neighbours(tensors, converted, part):
    source = tensors[f"model.layers.0.self_attn.{part}_proj.weight"]
    target = converted[f"blk.0.attn_{part}.weight"]
    for head in range(0, len(source), 16):
        np.testing.assert_allclose(target[head : head + 16 : 2], source[head:][:8], atol=0.004)
        np.testing.assert_allclose(target[head + 1 :: 2][:8], source[head + 8 :][:8], atol=0.004)
