import keras
import numpy as np
from numpy.testing import assert_allclose

from tfcap.layers import GridAttention


def test_outputs_and_maps_match_keras_attention():
    rng, attention = np.random.default_rng(0), GridAttention(cells=5, units=6, heads=2)
    queries, grids = (rng.normal(size=s).astype("f4") for s in [(3, 4, 7), (3, 5, 8)])
    attention(queries, grids)
    attention.set_weights([rng.normal(0, 0.5, weight.shape) for weight in attention.weights])
    w = {weight.name: weight.numpy() for weight in attention.weights}

    cells = grids @ w["cell_kernel"] + w["cell_bias"] + w["positions"]
    oracle = keras.layers.MultiHeadAttention(num_heads=2, key_dim=3)
    oracle(queries, cells)
    weights = [w["query_kernel"], w["query_bias"], w["key_kernel"], np.zeros(6)]
    weights += [np.eye(6), np.zeros(6), w["read_kernel"], w["read_bias"]]
    oracle.set_weights([a.reshape(v.shape) for a, v in zip(weights, oracle.weights, strict=True)])
    expected, by_head = oracle(queries, cells, return_attention_scores=True)

    reads, maps = attention(queries, grids)
    assert_allclose(reads, expected, atol=1e-5)
    assert_allclose(maps, np.mean(by_head, axis=1), atol=1e-6)
