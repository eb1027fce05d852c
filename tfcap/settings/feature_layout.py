"""The layout of an image's features: a pooled vector, then the cells of an optional grid.

Records and the cache store them flattened. Encoders, decoders and exports use `shape`.
"""

from typing import Any, NamedTuple, Self


class FeatureLayout(NamedTuple):
    vector_size: int
    grid_size: int = 0  # cells per side

    @classmethod
    def from_flat_size(cls, flat_size: int, grid_size: int) -> Self:
        return cls(flat_size // cls(1, grid_size).vector_count, grid_size)

    @property
    def cell_count(self) -> int:
        return self.grid_size**2

    @property
    def vector_count(self) -> int:
        return 1 + self.cell_count

    @property
    def shape(self) -> tuple[int, ...]:
        return get_feature_shape(self.vector_size, self.cell_count)

    def get_pooled_from_flat(self, features: Any) -> Any:
        """[batch, flat size] -> [batch, vector_size]"""
        return features[:, : self.vector_size]


def get_feature_shape(vector_size: int, cell_count: int) -> tuple[int, ...]:
    return (1 + cell_count, vector_size) if cell_count else (vector_size,)


def get_pooled(features: Any) -> Any:
    """[batch, *shape] -> [batch, vector_size]"""
    return features[:, 0] if len(features.shape) == 3 else features


def get_grid(features: Any) -> Any:
    """[batch, *shape] -> [batch, cell_count, vector_size], row by row"""
    return features[:, 1:]


def join_features(pooled: Any, grid: Any) -> Any:
    """The inverse of `get_pooled` and `get_grid`, for tensors."""
    import tensorflow as tf

    return tf.concat([pooled[:, None], grid], axis=1)
