"""The max-margin ranking loss."""

import tensorflow as tf


def compute_ranking_loss(
    images: tf.Tensor, sentences: tf.Tensor, image_indices: tf.Tensor, margin: float
) -> tf.Tensor:
    """Each pair should outscore the batch's other sentences and other images by `margin`.

    In each direction, a pair's loss is the mean of its nonzero hinges. With their sum, a mismatched
    caption, which violates the most margins, would dominate until the model has memorized it.

    Args:
        images, sentences: [pairs, size].
        image_indices: [pairs], -1 for padding. Pairs with the same image are not negatives.
    """
    scores = tf.matmul(images, sentences, transpose_b=True)
    positive_scores, is_pair = tf.reduce_sum(images * sentences, axis=1), image_indices >= 0
    is_negative = tf.not_equal(image_indices[:, None], image_indices) & is_pair[:, None] & is_pair
    scores = tf.stack([scores, tf.transpose(scores)])  # [direction, query, candidate]
    hinges = tf.nn.relu(margin + scores - positive_scores[:, None])
    hinges *= tf.cast(is_negative, scores.dtype)
    violation_counts = tf.math.count_nonzero(hinges, axis=-1, dtype=scores.dtype)
    losses = tf.reduce_sum(hinges, axis=-1) / tf.maximum(violation_counts, 1)
    return tf.reduce_sum(losses) / tf.math.count_nonzero(is_pair, dtype=scores.dtype)
