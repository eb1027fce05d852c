"""SigLIP-B/16's image tower (Zhai et al., 2023): a vision transformer with attention pooling."""

import math
from dataclasses import replace

import numpy as np
import tensorflow as tf
from safetensors import safe_open

from tfcap.encoders.base import Encoder
from tfcap.encoders.checkpoints import HubCheckpoint
from tfcap.settings import FULL_IMAGE_SIZE
from tfcap.settings.feature_layout import join_features

PATCH, WIDTH, HEADS, DEPTH = 16, 768, 12, 12
HEAD_WIDTH = WIDTH // HEADS
REGISTER_NORM_RATIO = 1.2  # to the median norm of the position embeddings

type Affine = tuple[tf.Variable, tf.Variable]  # a kernel or a scale, and a bias


def _apply_dense(x: tf.Tensor, weights: Affine) -> tf.Tensor:
    kernel, bias = weights
    return tf.nn.bias_add(tf.matmul(x, kernel), bias)


def _apply_layer_norm(x: tf.Tensor, weights: Affine) -> tf.Tensor:
    scale, bias = weights
    centered = tf.cast(x, tf.float32)
    centered -= tf.reduce_mean(centered, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centered), -1, keepdims=True)
    return tf.cast(centered * tf.math.rsqrt(variance + 1e-6), scale.dtype) * scale + bias


def _apply_mlp(x: tf.Tensor, block: dict[str, Affine]) -> tf.Tensor:
    hidden = _apply_dense(_apply_layer_norm(x, block["mlp_norm"]), block["expand"])
    return _apply_dense(tf.nn.gelu(hidden, approximate=True), block["contract"])


def _apply_attention(
    queries: tf.Tensor, tokens: tf.Tensor, block: dict[str, Affine], lengths: tuple[int, int]
) -> tf.Tensor:
    """`queries` and `tokens` are [batch * length, width], each with its entry in `lengths`."""

    def project_heads(x: tf.Tensor, name: str, length: int) -> tf.Tensor:
        x = tf.reshape(_apply_dense(x, block[name]), [-1, length, HEADS, HEAD_WIDTH])
        return tf.transpose(x, [0, 2, 1, 3])  # [batch, heads, length, head width]

    query = project_heads(queries, "query", lengths[0]) * HEAD_WIDTH**-0.5
    key, value = (
        project_heads(tokens, "key", lengths[1]),
        project_heads(tokens, "value", lengths[1]),
    )
    mixed = tf.nn.softmax(tf.matmul(query, key, transpose_b=True)) @ value
    return _apply_dense(tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, WIDTH]), block["output"])


def _compute_area_weights(patches: int, cells: int) -> tf.Tensor:
    """Returns the fraction of each cell that each patch covers, on one axis: [cells, patches]."""
    fine = np.repeat(np.eye(patches), cells, axis=0).reshape(cells, patches, patches)
    return tf.constant(fine.mean(axis=1), tf.float32)


def _select_tokens(positions: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each token's patch index and position index, for `side` patches per side.

    A patch takes the nearest position. A few positions, whose embeddings have a large norm, act as
    registers, without which the features degrade. Those that no patch takes are appended.
    """

    def find_nearest(source_side: int, target_side: int) -> np.ndarray:
        indices = ((np.arange(source_side) + 0.5) * target_side / source_side).astype(int)
        return (indices[:, None] * target_side + indices).ravel()

    full_side, norms = math.isqrt(len(positions)), np.linalg.norm(positions, axis=1)
    patch_positions = find_nearest(side, full_side)
    is_register = norms > REGISTER_NORM_RATIO * np.median(norms)
    registers = np.setdiff1d(np.flatnonzero(is_register), patch_positions)
    patch_indices = np.append(np.arange(side**2), find_nearest(full_side, side)[registers])
    return patch_indices, np.append(patch_positions, registers)


class SigLIP(Encoder):
    checkpoint = HubCheckpoint(
        repository="google/siglip-base-patch16-224",
        revision="7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
        sha256="2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
        encoder_sha256="0bcac20ea6bb5e64f6ce20416075900cab6525258d82b636ca7f52e8f2e07a85",
        tensor_prefix="vision_model.",
        tensor_shapes={
            "embeddings.position_embedding.weight": [(FULL_IMAGE_SIZE // PATCH) ** 2, WIDTH],
            "embeddings.patch_embedding.weight": [WIDTH, 3, PATCH, PATCH],
        },
    )

    def load_weights(self, tensors: safe_open) -> None:
        def read_tensor(name: str) -> np.ndarray:
            return tensors.get_tensor(self.checkpoint.tensor_prefix + name)

        def load_affine(name: str) -> Affine:
            kernel = tf.transpose(
                read_tensor(f"{name}.weight")
            )  # NumPy's copy would be much slower.
            return self.create_variable(kernel), self.create_variable(read_tensor(f"{name}.bias"))

        def load_block(name: str, **parts: str) -> dict[str, Affine]:
            parts |= {"expand": "mlp.fc1", "contract": "mlp.fc2"}
            return {part: load_affine(f"{name}.{source}") for part, source in parts.items()}

        patch_kernel = read_tensor("embeddings.patch_embedding.weight").transpose(2, 3, 1, 0)
        self.patch_embedding = (
            self.create_variable(patch_kernel.reshape(-1, WIDTH)),
            self.create_variable(read_tensor("embeddings.patch_embedding.bias")),
        )
        self.patches_per_side = self.image_size // PATCH
        positions = read_tensor("embeddings.position_embedding.weight")
        self.patch_indices, position_indices = _select_tokens(positions, self.patches_per_side)
        self.positions = self.create_variable(positions[position_indices])
        self.blocks = [
            load_block(
                f"encoder.layers.{depth}",
                attention_norm="layer_norm1",
                query="self_attn.q_proj",
                key="self_attn.k_proj",
                value="self_attn.v_proj",
                output="self_attn.out_proj",
                mlp_norm="layer_norm2",
            )
            for depth in range(DEPTH)
        ]
        self.final_norm = load_affine("post_layernorm")

        self.probe = self.create_variable(read_tensor("head.probe")[0])
        self.pooling = load_block("head", output="attention.out_proj", mlp_norm="layernorm")
        kernels = np.split(read_tensor("head.attention.in_proj_weight"), 3)
        biases = np.split(read_tensor("head.attention.in_proj_bias"), 3)
        for part, kernel, bias in zip(("query", "key", "value"), kernels, biases, strict=True):
            self.pooling[part] = self.create_variable(kernel.T), self.create_variable(bias)

    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        grid = self.encode_tokens(pixels)
        probes = tf.tile(self.probe, [tf.shape(grid)[0], 1])
        pooled = _apply_attention(
            probes, tf.reshape(grid, [-1, WIDTH]), self.pooling, (1, grid.shape[1])
        )
        pooled = tf.cast(pooled + _apply_mlp(pooled, self.pooling), tf.float32)
        if not self.grid_size:
            return pooled
        side = self.patches_per_side
        patches = tf.reshape(tf.cast(grid[:, : side**2], tf.float32), [-1, side, side, WIDTH])
        area_weights = _compute_area_weights(side, self.grid_size)
        cells = tf.einsum("yi,xj,bijw->byxw", area_weights, area_weights, patches)
        return join_features(pooled, tf.reshape(cells, [-1, self.grid_size**2, WIDTH]))

    def encode_tokens(self, pixels: tf.Tensor) -> tf.Tensor:
        """Returns a vector for each token: [batch, tokens, width]."""
        token_count = self.positions.shape[0]
        scaled = tf.cast(tf.cast(pixels, tf.float32) / 127.5 - 1, self.compute_dtype)
        patches = tf.reshape(
            tf.nn.space_to_depth(scaled, PATCH), [-1, self.patches_per_side**2, PATCH**2 * 3]
        )
        patches = tf.reshape(tf.gather(patches, self.patch_indices, axis=1), [-1, PATCH**2 * 3])
        tokens = tf.reshape(_apply_dense(patches, self.patch_embedding), [-1, token_count, WIDTH])
        tokens = tf.reshape(tokens + self.positions, [-1, WIDTH])  # [batch * tokens, width]
        for block in self.blocks:
            normed = _apply_layer_norm(tokens, block["attention_norm"])
            tokens += _apply_attention(normed, normed, block, (token_count, token_count))
            tokens += _apply_mlp(tokens, block)
        return tf.reshape(_apply_layer_norm(tokens, self.final_norm), [-1, token_count, WIDTH])


class SigLIP2(SigLIP):
    """The same network, also trained to caption and localize (Tschannen et al., 2025)."""

    checkpoint = replace(
        SigLIP.checkpoint,
        repository="google/siglip2-base-patch16-224",
        revision="75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        sha256="612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
        encoder_sha256="fd50e27040d400ab07dec33a7c20ca79473a86bd7c6a2816774bd90120838c25",
    )
