import numpy as np
import pytest
import tensorflow as tf

from tfcap.models.caption_model import CaptionModel
from tfcap.models.evaluation import caption_split, open_records
from tfcap.reports.explanation import explain_tokens
from tfcap.runs.directory import RunDirectory
from tfcap.text.tokens import START


@pytest.mark.slow
def test_branch_gain_equals_the_effect_of_zeroing_its_output_weights(animal_run):
    run = RunDirectory(animal_run)
    model = CaptionModel.load(run, beam_size=1)
    captioned = caption_split(model, open_records(run, "test"))
    features, token_ids = next(captioned.records.iterate_features(1)), captioned.tokens[0]
    (tokens,) = explain_tokens(model, features, [token_ids])
    assert "".join(token.text for token in tokens) == captioned.captions[0]

    def iterate_log_probabilities():
        step, state = model.decoder.start_search(features)
        for previous_id, token_id in zip([START, *token_ids], token_ids, strict=False):
            logits, state = step(tf.constant([previous_id]), state)
            yield float(tf.nn.log_softmax(logits)[0, token_id])

    expected = np.array(list(iterate_log_probabilities()))
    assert [token.probability for token in tokens] == pytest.approx(np.exp(expected), abs=1e-4)
    kernel = model.decoder.members[0].output_kernel
    weights = kernel.numpy()
    for branch in range(2):
        kernel.assign(weights * (np.arange(64) // 32 != branch)[:, None])
        gains = expected - list(iterate_log_probabilities())
        assert [token.gains[branch] for token in tokens] == pytest.approx(gains, abs=1e-4)
