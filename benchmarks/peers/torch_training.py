"""A decoder in PyTorch's `nn.LSTM` and `nn.RNN`, on packed or on bucketed batches."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from benchmarks.peers.batches import Captions, PaddedBatch, build_padded_batches
from benchmarks.timing import Task
from tfcap.settings import Settings
from tfcap.text.tokens import PADDING, UNKNOWN


class Decoder(nn.Module):
    def __init__(self, settings: Settings, vocabulary_size: int, feature_size: int) -> None:
        super().__init__()
        self.settings, count = settings, len(settings.model.branches)
        self.ratios = settings.model.ratios or [1 / count] * count
        self.image = nn.Linear(feature_size, settings.model.embedding_size)
        self.embed = nn.Embedding(vocabulary_size, settings.model.embedding_size)
        nn.init.normal_(self.embed.weight, std=0.05)
        kinds = {"lstm": nn.LSTM, "rnn": partial(nn.RNN, nonlinearity="relu")}
        sizes = settings.model.embedding_size, settings.model.hidden_size, settings.model.depth
        self.branches = nn.ModuleList(kinds[kind](*sizes) for kind in settings.model.branches)
        self.output = nn.Linear(count * settings.model.hidden_size, vocabulary_size)
        if settings.model.tie_embeddings:
            self.output.weight = self.embed.weight

    def forward(
        self, features: Tensor, words: Tensor, rows: Tensor, sizes: Tensor | None
    ) -> Tensor:
        """`words` is [time, batch], or packed by `sizes`. `rows` has each one's image."""
        settings, is_image_first = self.settings, self.settings.model.image_input == "first_input"
        if settings.training.word_dropout:
            words = words.masked_fill(
                torch.rand(words.shape) < settings.training.word_dropout, UNKNOWN
            )
        image = self.image(functional.dropout(features, settings.training.feature_dropout))
        x = self.embed(words).to(image.dtype)
        if is_image_first:
            first = image[None] if sizes is None else image
            x, sizes = (
                torch.cat([first, x]),
                None if sizes is None else torch.cat([sizes[:1], sizes]),
            )
        else:
            x = x + (image if sizes is None else functional.embedding(rows, image))
        x = functional.dropout(x, settings.training.dropout)
        outputs = [
            rnn(x)[0] if sizes is None else rnn(PackedSequence(x, sizes))[0].data
            for rnn in self.branches
        ]
        x = outputs[0]
        if len(outputs) > 1:
            x = torch.cat([r * output for r, output in zip(self.ratios, outputs, strict=True)], -1)
        x = x[len(first) :] if is_image_first else x
        return self.output(functional.dropout(x, settings.training.dropout))


def build_epoch(settings: Settings, captions: Captions, precision: str, packed: bool) -> Task:
    model = Decoder(settings, captions.vocabulary_size, captions.features.shape[1])
    # PyTorch's cells have a second bias, which adds nothing to the first.
    weights = [weight for name, weight in model.named_parameters() if "bias_hh" not in name]
    assert sum(map(torch.numel, weights)) == captions.weight_count, "It must be the same model."
    if settings.training.optimizer == "rmsprop":
        optimizer = torch.optim.RMSprop(weights, 1e-3, alpha=0.999, foreach=True)
    else:
        optimizer = torch.optim.AdamW(
            weights, weight_decay=settings.training.weight_decay, fused=True
        )
    padded = build_padded_batches(captions, settings.training.batch_size, by_length=not packed)
    batches = [_convert_batch(batch, packed) for batch in padded]
    compute_loss = nn.CrossEntropyLoss(
        ignore_index=PADDING, label_smoothing=settings.training.label_smoothing
    )

    def train_epoch() -> float:
        for *inputs, targets in batches:
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
                loss = compute_loss(model(*inputs).flatten(0, -2), targets.flatten())
            model.zero_grad()
            loss.backward()
            if settings.training.clip_value:
                nn.utils.clip_grad_value_(weights, settings.training.clip_value, foreach=True)
            optimizer.step()
        return loss.item()

    return train_epoch


def _convert_batch(batch: PaddedBatch, packed: bool) -> tuple:
    inputs, targets = (torch.tensor(ids.T.copy()).long() for ids in (batch.inputs, batch.targets))
    rows, sizes = torch.arange(inputs.shape[1]).expand_as(inputs), None
    if packed:
        lengths = (targets != PADDING).sum(0)
        parts = [pack_padded_sequence(x, lengths) for x in (inputs, rows, targets)]
        (inputs, rows, targets), sizes = (part.data for part in parts), parts[0].batch_sizes
    return torch.tensor(batch.features), inputs, rows, sizes, targets
