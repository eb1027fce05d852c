"""One device's copy of the decoder and its optimizer. Identical updates keep them in sync.

Its variables are not mirrored: otherwise Keras would clip a gradient and check it for overflow
before the all-reduce, and XLA could not compile the update.
"""

import keras
import tensorflow as tf

from tfcap.layers import Decoder
from tfcap.layers.losses import compute_cross_entropy
from tfcap.models.caption_model import build_decoder
from tfcap.models.seeding import seed_initializers
from tfcap.records.batches import Batch
from tfcap.records.statistics import SplitStatistics
from tfcap.runtime.precision import get_keras_policy
from tfcap.settings import Settings, TrainingSettings
from tfcap.storage.snapshots import Arrays
from tfcap.training.averaging import WeightAverage
from tfcap.training.self_critical import compute_sampling_logits

REPLICA_SEED_STRIDE = 2**16  # between the replicas' dropout seeds; the members' lie in between


class Replica:
    def __init__(
        self,
        index: int,
        settings: Settings,
        statistics: SplitStatistics,
        precision: str,
        epoch_steps: float,
    ) -> None:
        self.index, self.settings = index, settings
        counts, mean = statistics.token_counts, statistics.feature_mean
        policy = get_keras_policy(precision)
        with seed_initializers(settings.training.seed):
            self.decoder = build_decoder(settings, len(counts), len(mean), policy)
        for member in self.decoder.members:
            member.initialize_output_bias(counts)
            if settings.model.standardize_features:
                member.set_feature_statistics(mean, statistics.feature_variance)
        self.optimizer = _build_optimizer(
            settings.training, self.decoder.trainable_weights, precision
        )
        weights = self.decoder.get_named_weights() if settings.training.average_epochs else {}
        self.average = WeightAverage(
            {name: weight for name, weight in weights.items() if weight.trainable},
            horizon=settings.training.average_epochs * epoch_steps,
        )
        self._offset_seeds()

    def get_named_variables(self) -> dict[str, keras.Variable]:
        """Returns all that an exact resume needs, dropout's random state included."""
        state = {f"optimizer/{index}": slot for index, slot in enumerate(self.optimizer.variables)}
        state |= {f"average/{name}": mean for name, mean in self.average.means.items()}
        for index, member in enumerate(self.decoder.members):
            state[f"seeds/{index}"] = member.seeds.state
        return self.decoder.get_named_weights() | state

    def get_inference_weights(self) -> dict[str, keras.Variable]:
        return self.decoder.get_named_weights() | self.average.means

    def assign_state(self, primary_state: Arrays) -> None:
        """Copies the state of replica 0, and offsets the dropout seeds by `index`."""
        for name, variable in self.get_named_variables().items():
            variable.assign(primary_state[name])
        self._offset_seeds()

    def compute_gradients(
        self, batch: Batch, divisor: tf.Tensor, is_self_critical: bool
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Also returns the summed loss, with and without label smoothing."""
        losses: list[tuple] = []
        gradients: list[tf.Tensor] = []
        for member in self.decoder.members:
            with tf.GradientTape() as tape:
                losses.append(self._compute_losses(member, batch, is_self_critical))
                objective = self.optimizer.scale_loss(losses[-1][0] / divisor)
            gradients += map(
                tf.convert_to_tensor, tape.gradient(objective, member.trainable_weights)
            )
        return gradients, tf.reduce_mean(losses, axis=0)

    def apply_gradients(self, gradients: list[tf.Tensor], learning_rate: tf.Tensor) -> tf.Tensor:
        """Returns the gradient norm before clipping, which is not finite after an overflow."""
        with tf.name_scope("update"):
            norm = tf.linalg.global_norm(gradients) / self.optimizer.scale_loss(tf.ones([]))
            self.optimizer.learning_rate = learning_rate
            self.optimizer.apply(gradients, self.decoder.trainable_weights)
            self.average.update_means(self.optimizer.iterations)
        return norm

    def _compute_losses(self, member: Decoder, batch: Batch, is_self_critical: bool) -> tuple:
        if is_self_critical:
            logits = compute_sampling_logits(member, batch, self.settings.search.temperature)
            smoothing = 0.0
        else:
            logits = member(batch.inputs, batch.slots, batch.features, training=True)
            smoothing = self.settings.training.label_smoothing
        with tf.name_scope("output"):
            return compute_cross_entropy(logits, batch.targets, batch.weights, smoothing)

    def _offset_seeds(self) -> None:
        for member in self.decoder.members:
            member.seeds.state.assign_add([self.index * REPLICA_SEED_STRIDE, 0])


def _build_optimizer(
    settings: TrainingSettings, weights: list[keras.Variable], precision: str
) -> keras.Optimizer:
    options = {
        "weight_decay": settings.weight_decay or None,
        "clipvalue": settings.clip_value or None,
        "global_clipnorm": settings.clip_norm or None,
    }
    if settings.optimizer == "rmsprop":
        optimizer = keras.optimizers.RMSprop(rho=0.999, epsilon=1e-8, **options)  # NeuralTalk's
    else:
        optimizer = keras.optimizers.Adam(beta_2=0.99, epsilon=1e-8, **options)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    if precision == "float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(weights)
    return optimizer
