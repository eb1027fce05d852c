"""Caption search strategies. They depend on the model only through a step function."""

from tfcap.search.beam import beam_search
from tfcap.search.consensus import rank_by_consensus
from tfcap.search.loop import Hypotheses
from tfcap.search.rules import SearchRules
from tfcap.search.sampling import Sampler, sample_captions

__all__ = [
    "Hypotheses",
    "Sampler",
    "SearchRules",
    "beam_search",
    "rank_by_consensus",
    "sample_captions",
]
