"""Batched beam search in PyTorch, with the weights of a tfcap run of the default recipe.

An image leaves the batch as soon as all its captions have ended.
"""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.timing import Task
from tfcap.runs.directory import RunDirectory
from tfcap.text.tokens import END, FIRST_WORD, PADDING, START

TIED_INPUT_SCALE = 8


class Decoder:
    def __init__(self, file: Path, dtype: torch.dtype) -> None:
        saved = {name.split("/")[-1]: x.float() for name, x in load_file(file).items()}
        self.mean, self.scale, self.dtype = saved["feature_mean"], saved["feature_scale"], dtype
        self.image = saved["image_kernel"].T.contiguous().to(dtype), saved["image_bias"].to(dtype)
        self.vectors = (saved["embeddings"] * TIED_INPUT_SCALE).to(dtype)
        self.output = saved["embeddings"].to(dtype), saved["output_bias"].to(dtype)
        self.cell = nn.LSTMCell(self.vectors.shape[1], len(saved["recurrent_kernel"]), dtype=dtype)

        def reorder_gates(gates: Tensor) -> Tensor:
            input_gate, forget_gate, output_gate, candidate = gates.chunk(4)
            return torch.cat([input_gate, forget_gate, candidate, output_gate])

        weights = saved["kernel"].T, saved["recurrent_kernel"].T, saved["bias"], 0 * saved["bias"]
        names = self.cell.state_dict()
        self.cell.load_state_dict(dict(zip(names, map(reorder_gates, weights), strict=True)))

    def create_state(self, features: Tensor) -> list[Tensor]:
        image = functional.linear(((features - self.mean) * self.scale).to(self.dtype), *self.image)
        return [image, *torch.zeros(2, len(image), self.cell.hidden_size, dtype=self.dtype)]

    def compute_step(self, words: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        image, *recurrent = state
        output, memory = self.cell(self.vectors[words] + image, tuple(recurrent))
        logits = functional.linear(output, *self.output)
        return logits.log_softmax(-1, dtype=torch.float32), [image, output, memory]


def run_beam_search(
    decoder: Decoder, features: Tensor, width: int, bonus: float, max_words: int
) -> Tensor:
    """Returns each image's best caption: [images, time]."""
    state, images = decoder.create_state(features), torch.arange(len(features))
    best = torch.full((len(images), max_words + 1), PADDING)
    tokens, scores = torch.full((len(images), 1, 1), START), torch.zeros(len(images), 1)
    for length in range(max_words + 1):
        last = tokens[:, :, -1]
        log_probs, state = decoder.compute_step(last.flatten(), state)
        size = log_probs.shape[1]
        offsets = torch.full((size,), bonus if length < max_words else -torch.inf)
        offsets[:FIRST_WORD], offsets[END] = -torch.inf, 0 if length else -torch.inf
        log_probs = log_probs.add_(offsets).view(*last.shape, size)
        if length:  # A caption that has ended offers one candidate: itself, padded.
            ended = (last < FIRST_WORD).nonzero(as_tuple=True)
            log_probs[ended] = -torch.inf
            log_probs[:, :, PADDING][ended] = 0
        scores, chosen = log_probs.add_(scores[..., None]).flatten(1).topk(width)
        parents, words = (
            chosen // size + torch.arange(len(images))[:, None] * last.shape[1],
            chosen % size,
        )
        tokens = torch.cat([tokens.flatten(0, 1)[parents], words[..., None]], -1)

        is_active = (words >= FIRST_WORD).any(1)
        if not is_active.all():
            best[images[~is_active], : length + 1] = tokens[~is_active, 0, 1:]
            if not is_active.any():
                break
            images, tokens, scores, parents = (
                x[is_active] for x in (images, tokens, scores, parents)
            )
        state = [part[parents.flatten()] for part in state]
    return best


def build_search(
    run: RunDirectory, requests: list[np.ndarray], width: int, precision: str, hypotheses: int
) -> Task:
    """Searches for each request in turn, in batches of that many `hypotheses`."""
    decoder, manifest = Decoder(run.weights, getattr(torch, precision)), run.read_manifest()
    words, rules = (
        run.read_vocabulary(),
        (manifest.settings.search.length_bonus, manifest.max_words),
    )

    @torch.inference_mode()
    def caption_requests() -> list[str]:
        batches = (b for x in requests for b in torch.tensor(x).split(hypotheses // width))
        results = (
            ids for b in batches for ids in run_beam_search(decoder, b, width, *rules).tolist()
        )
        return [" ".join(words[i - FIRST_WORD] for i in ids if i >= FIRST_WORD) for ids in results]

    return caption_requests
