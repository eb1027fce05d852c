import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider

from tests.records.pools import build_pool
from tfcap.records.ngrams import NgramStatistics
from tfcap.text.tokens import END, FIRST_WORD
from tfcap.training.self_critical import pad_references

CAPTION = st.lists(st.integers(FIRST_WORD, FIRST_WORD + 3), min_size=1, max_size=14)
IMAGES = st.lists(st.tuples(CAPTION, st.lists(CAPTION, min_size=1, max_size=4)), min_size=2)


def compute_rewards(statistics, captions, references):
    pair = (tf.constant(pad_references(build_pool(images))) for images in (captions, references))
    return statistics.build_cider()(*pair).numpy()


@pytest.mark.slow
@given(IMAGES)
def test_reward_matches_pycocoevalcap_with_an_end_token(images):
    def format_texts(images):
        return {
            n: [" ".join(map(str, [*ids, END])) for ids in image] for n, image in enumerate(images)
        }

    captions, references = [[caption] for caption, _ in images], [image for _, image in images]
    statistics = NgramStatistics.from_pools(
        [build_pool(references[:1]), build_pool(references[1:])]
    )
    expected = Cider().compute_score(format_texts(references), format_texts(captions))[1]
    assert compute_rewards(statistics, captions, references)[:, 0] == pytest.approx(
        expected, abs=1e-4
    )


def test_truncated_caption_has_a_lower_reward():
    a, dog, runs, on, lawn, cat, sits = range(FIRST_WORD, FIRST_WORD + 7)
    references = [[[a, dog, runs, on, a, lawn], [a, dog, runs]], [[a, cat, sits]]]
    captions = [[[a, dog, runs], [a, dog, runs, on, a]], [[a, cat]]]
    complete, truncated = compute_rewards(
        NgramStatistics.from_pools([build_pool(references)]), captions, references
    )[0]
    assert complete > truncated
