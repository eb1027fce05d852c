import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tfcap.models import retrieval
from tfcap.models.scorer import Scorer
from tfcap.records.batches import BatchShape, pack_captions
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory
from tfcap.settings.scorer import ScorerSettings
from tfcap.text.tokens import END
from tfcap.training.ranking_loss import compute_ranking_loss


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5)), min_size=1), st.integers(0, 99))
def test_ranks_count_the_negatives_that_score_as_high(pairs, seed):
    rng = np.random.default_rng(seed)
    queries, candidates = (rng.integers(-1, 2, (size, 3)).astype(float) for size in (5, 6))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(retrieval, "MAX_SCORES_PER_CHUNK", 18)
        result = retrieval.compute_ranks(queries, candidates, *np.transpose(pairs))
    for (query, positive), rank in zip(pairs, result.ranks, strict=True):
        scores = candidates @ queries[query]
        negatives = [score for index, score in enumerate(scores) if (query, index) not in pairs]
        assert rank == 1 + sum(score >= scores[positive] for score in negatives)


def test_the_loss_is_the_mean_of_violated_hinges_in_both_directions():
    images, sentences = np.random.default_rng(0).normal(size=(2, 6, 4))
    image_indices, scores = np.array([0, 1, 0, 2, -1, -1]), images @ sentences.T
    total = 0
    for k in range(4):
        others = [other for other in range(4) if image_indices[other] != image_indices[k]]
        for negatives in (scores[k, others], scores[others, k]):
            total += np.mean([hinge for hinge in 0.2 + negatives - scores[k, k] if hinge > 0] or 0)
    actual = compute_ranking_loss(*map(tf.constant, (images, sentences, image_indices)), margin=0.2)
    assert float(actual) == pytest.approx(total / 4)


@pytest.mark.slow
def test_packed_sentences_score_as_each_does_alone(animal_run):
    scorer = Scorer(RunDirectory(animal_run), ScorerSettings(hidden_size=8, embedding_size=4))
    for weight in scorer.trainable_weights:
        weight.assign(np.random.default_rng(0).normal(0, 0.3, weight.shape))
    (pool,) = Records(animal_run / "records", "val").iterate_pools()
    captions = np.split(pool.tokens, np.cumsum(pool.lengths)[:-1])
    batch = pack_captions(pool, BatchShape(23, 2, 8), np.random.default_rng(0))[0]
    packed = scorer.embed_sentences(batch.inputs, batch.slots, 8).numpy()
    assert len(batch.caption_indices) > 2
    for vector, caption in zip(packed, batch.caption_indices, strict=False):
        features = tf.constant(pool.features[[pool.image_indices[caption]]])
        alone = scorer.compute_similarities(
            features, tf.constant([[[*captions[caption], END, 0]]], tf.int32)
        )
        assert_allclose(alone[0], scorer.embed_images(features).numpy() @ vector, atol=1e-5)


@pytest.mark.slow
def test_a_scorer_that_ties_everything_recalls_nothing(animal_run):
    scorer = Scorer(RunDirectory(animal_run), ScorerSettings(hidden_size=8, embedding_size=4))
    scorer.image_kernel.assign(scorer.image_kernel * 0)
    recalls = retrieval.Retrieval(
        scorer, Records(animal_run / "records", "train")
    ).compute_recalls()
    assert set(recalls.values()) == {0}
