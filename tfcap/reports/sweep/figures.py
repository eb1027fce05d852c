"""Wang's figure of quality against size and time, and Lambert's curves of loss and perplexity."""

import io
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from tfcap.reports.curves import History, get_epoch_curve
from tfcap.reports.sweep.markdown import METRIC_TITLES
from tfcap.runs.history import compute_loss_curve

QUALITY_METRICS = ("bleu1_no_bp", "meteor", "cider", "perplexity")
COST_AXES = {"parameters": ("Million weights", 1e6), "train_seconds": ("Minutes of training", 60)}
MARKERS, LINE_STYLES = "osD^vP", ("-", "--", ":", "-.")
COLORS = colormaps["tab10"]


def draw_trade_off(table: pd.DataFrame) -> bytes:
    metrics = [metric for metric in QUALITY_METRICS if table[metric].notna().any()]
    figure = Figure(figsize=(3 + 2.6 * len(metrics), 6), layout="constrained")
    grid = figure.subplots(len(COST_AXES), len(metrics), squeeze=False)
    for axes_row, (cost, (label, unit)) in zip(grid, COST_AXES.items(), strict=True):
        for axes, metric in zip(axes_row, metrics, strict=True):
            for index, (_, row) in enumerate(table.iterrows()):
                if not row["seeds"]:
                    continue
                x, color = row[cost] / unit, COLORS(index % COLORS.N)
                marker = MARKERS[index % len(MARKERS)]
                axes.plot(x, row[metric], marker, color=color, label=row["name"])
                if f"{metric}_low" in row:
                    axes.vlines(x, row[f"{metric}_low"], row[f"{metric}_high"], color, alpha=0.4)
            axes.set(xlabel=label, ylabel=METRIC_TITLES[metric])
    return _encode_png(figure)


def draw_training_curves(histories: Mapping[str, History]) -> bytes:
    """A row with an empty history is not drawn, but keeps its color."""
    figure = Figure(figsize=(13.4, 4), layout="constrained")
    loss_axes, training_axes, validation_axes = figure.subplots(1, 3)
    for index, (name, history) in enumerate(histories.items()):
        if not history:
            continue
        line_style = LINE_STYLES[index // COLORS.N % len(LINE_STYLES)]
        style = {"color": COLORS(index % COLORS.N), "linestyle": line_style, "label": name}
        epochs, losses = compute_loss_curve(history)
        loss_axes.plot(epochs, losses, **style)
        training_axes.plot(epochs, np.exp(losses), **style)
        validation_axes.plot(*get_epoch_curve(history, "val_perplexity"), marker=".", **style)
    loss_axes.set(xlabel="Epochs", ylabel="Training loss, nats a token")
    for axes, split in ((training_axes, "Training"), (validation_axes, "Validation")):
        axes.set(xlabel="Epochs", ylabel=f"{split} perplexity", yscale="log")
        axes.yaxis.set_major_formatter(LogFormatter())
        axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
    return _encode_png(figure)


def _encode_png(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.grid(alpha=0.25, which="both")
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside right upper", frameon=False)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
    return buffer.getvalue()
