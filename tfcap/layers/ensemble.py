"""An ensemble of independently trained decoders, whose overfitting errors partly cancel."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from tfcap.layers.decoder import Decoder, DecoderState, SearchTables


class Ensemble:
    """Predicts like one `Decoder`, with the mean of its members' probabilities."""

    def __init__(self, members: Sequence[Decoder]) -> None:
        self.members = list(members)
        self.feature_shape = members[0].feature_shape
        self.weights = [weight for member in members for weight in member.weights]
        self.trainable_weights = [weight for weight in self.weights if weight.trainable]

    def __call__(self, inputs: tf.Tensor, slots: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
        return _average_probabilities([member(inputs, slots, features) for member in self.members])

    def compute_search_tables(self) -> list[SearchTables]:
        return [member.compute_search_tables() for member in self.members]

    def start_search(
        self, features: tf.Tensor, tables: list[SearchTables] | None = None
    ) -> tuple[Callable, list[DecoderState]]:
        pairs = zip(self.members, tables or self.compute_search_tables(), strict=True)
        starts = [member.start_search(features, member_tables) for member, member_tables in pairs]
        steps, states = zip(*starts, strict=True)

        def compute_step(words: tf.Tensor, states: list[DecoderState]) -> tuple[tf.Tensor, list]:
            results = [step(words, state) for step, state in zip(steps, states, strict=True)]
            logits, next_states = zip(*results, strict=True)
            return _average_probabilities(logits), list(next_states)

        return compute_step, list(states)

    def compute_attention_maps(
        self, inputs: tf.Tensor, slots: tf.Tensor, features: tf.Tensor
    ) -> tf.Tensor:
        maps = [member.compute_attention_maps(inputs, slots, features) for member in self.members]
        return tf.reduce_mean(maps, axis=0)

    def compute_ablated_logits(
        self, inputs: tf.Tensor, slots: tf.Tensor, features: tf.Tensor
    ) -> list[tf.Tensor]:
        ablated = [
            member.compute_ablated_logits(inputs, slots, features) for member in self.members
        ]
        return [_average_probabilities(logits) for logits in zip(*ablated, strict=True)]

    def count_parameters(self) -> int:
        return sum(weight.shape.num_elements() for weight in self.trainable_weights)

    def get_named_weights(self) -> dict[str, keras.Variable]:
        return {
            f"member{index}/{name}": weight
            for index, member in enumerate(self.members)
            for name, weight in member.get_named_weights().items()
        }


def _average_probabilities(logits: Sequence[tf.Tensor]) -> tf.Tensor:
    """Returns logits whose softmax is the mean of the members' softmaxes."""
    if len(logits) == 1:
        return logits[0]
    return tf.math.log(tf.add_n([tf.nn.softmax(tf.cast(x, tf.float32)) for x in logits]) + 1e-30)
