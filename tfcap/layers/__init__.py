"""Ordinary Keras layers, for the TensorFlow backend. They read and write no files."""

from tfcap.layers.attention import GridAttention
from tfcap.layers.bidirectional_rnn import BidirectionalRNN
from tfcap.layers.cells import LSTMCell, RNNCell
from tfcap.layers.decoder import Decoder
from tfcap.layers.ensemble import Ensemble
from tfcap.layers.fusion_rnn import FusionRNN
from tfcap.layers.stacked_rnn import StackedRNN

__all__ = [
    "BidirectionalRNN",
    "Decoder",
    "Ensemble",
    "FusionRNN",
    "GridAttention",
    "LSTMCell",
    "RNNCell",
    "StackedRNN",
]
