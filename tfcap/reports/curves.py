"""Draws the runs' training curves as three small PNGs. The page has their legend."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure

from tfcap.images.thumbnails import encode_data_url
from tfcap.runs.history import compute_loss_curve

type History = list[dict[str, Any]]

RUN_COLORS = list(map(str, TABLEAU_COLORS.values()))


def get_epoch_curve(history: History, key: str) -> np.ndarray:
    """Returns [2, points]: the epochs that recorded `key`, and its values."""
    points = [(record["epoch"], record[key]) for record in history if record.get(key) is not None]
    return np.reshape(points, [-1, 2]).T


def draw_curves(histories: Sequence[History]) -> dict[str, str]:
    """Returns data URLs by title. One is empty if no run recorded its metric."""
    extractors: dict[str, Callable[[History], np.ndarray]] = {
        "Training loss, nats per token": compute_loss_curve,
        "Validation perplexity": partial(get_epoch_curve, key="val_perplexity"),
        "Validation CIDEr": partial(get_epoch_curve, key="val_cider"),
    }
    return {
        title: _draw_figure([extract_curve(history) for history in histories])
        for title, extract_curve in extractors.items()
    }


def _draw_figure(curves: list[np.ndarray]) -> str:
    if not any(curve.size for curve in curves):
        return ""
    figure = Figure(figsize=(3.8, 2.6), layout="constrained")
    axes = figure.subplots()
    for (epochs, values), color in zip(curves, RUN_COLORS, strict=False):
        axes.plot(epochs, values, color=color, marker="." if len(epochs) < 30 else "")
    axes.set(xlabel="Epochs", xlim=0)
    axes.locator_params("x", integer=True)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=200)
    return encode_data_url(buffer.getvalue(), "image/png")
