"""SigLIP in transformers and VGG-16 in PyTorch, and both in ONNX Runtime, from JPEG files."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from benchmarks.timing import Task

SIZE = 224
MEANS = {"siglip2": 0.5, "vgg16": (0.485, 0.456, 0.406)}
DEVIATIONS = {"siglip2": 0.5, "vgg16": (0.229, 0.224, 0.225)}


class SigLIP(nn.Module):
    def __init__(self, weights: Path) -> None:
        from transformers import SiglipVisionConfig, SiglipVisionModel

        super().__init__()
        self.tower = SiglipVisionModel(SiglipVisionConfig(attn_implementation="sdpa"))
        saved = {name.removeprefix("vision_model."): x for name, x in load_file(weights).items()}
        names = self.tower.state_dict()
        self.tower.load_state_dict({n: saved[n.removeprefix("vision_model.")] for n in names})

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.tower(pixels).pooler_output


def load_vgg16(weights: Path) -> nn.Module:
    layers, channels = [], 3
    for width, count in (64, 2), (128, 2), (256, 3), (512, 3), (512, 3):
        for _ in range(count):
            layers += nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)
            channels = width
        layers.append(nn.MaxPool2d(2))
    top = nn.Flatten(), nn.Linear(512 * 7 * 7, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU()
    model = nn.Sequential(*layers, *top)
    names = {str(len(layers) + 1): "pre_logits.fc1", str(len(layers) + 3): "pre_logits.fc2"}
    saved = load_file(weights)
    for name, weight in model.state_dict().items():
        index, kind = name.split(".")
        weight.copy_(saved[f"{names.get(index, f'features.{index}')}.{kind}"].view_as(weight))
    return model.to(memory_format=torch.channels_last)


MODELS = {"siglip2": SigLIP, "vgg16": load_vgg16}


def build_torch_encoding(
    name: str, weights: Path, files: list[Path], precision: str, batch_size: int
) -> Task:
    dtype = getattr(torch, precision)
    model = MODELS[name](weights).eval().to(dtype)

    @torch.inference_mode()
    def encode_pixels(pixels: np.ndarray) -> np.ndarray:
        return model(torch.from_numpy(pixels).to(dtype)).float().numpy()

    return lambda: _encode_files(encode_pixels, name, files, batch_size)


def build_onnx_encoding(
    name: str, weights: Path, files: list[Path], precision: str, directory: Path
) -> Task:
    """It has no bfloat16 products for this kind of processor, but it can quantise."""
    file, batch_size = directory / f"{name}.onnx", 8
    if not file.exists():
        example = (torch.zeros(batch_size, 3, SIZE, SIZE),)
        torch.onnx.export(
            MODELS[name](weights).eval(), example, file, input_names=["x"], dynamo=False
        )
    if precision == "int8":
        quantized = file.with_suffix(".int8.onnx")
        # Quantising each block's last product as well degrades the features.
        excluded = [node.name for node in onnx.load(file).graph.node if "/fc2/" in node.name]
        quantize_dynamic(file, quantized, ["MatMul"], per_channel=True, nodes_to_exclude=excluded)
        file = quantized
    session = onnxruntime.InferenceSession(file)
    return lambda: _encode_files(lambda x: session.run(None, {"x": x})[0], name, files, batch_size)


def _encode_files(encode: Callable, name: str, files: list[Path], batch_size: int) -> np.ndarray:
    def read_batch(start: int) -> np.ndarray:
        images = (Image.open(file).convert("RGB") for file in files[start : start + batch_size])
        pixels = np.stack([image.resize((SIZE, SIZE), Image.BICUBIC) for image in images])
        scaled = (pixels / np.float32(255) - np.float32(MEANS[name])) / np.float32(DEVIATIONS[name])
        return scaled.transpose(0, 3, 1, 2)

    with ThreadPoolExecutor(1) as reader:
        return np.concatenate(
            list(map(encode, reader.map(read_batch, range(0, len(files), batch_size))))
        )
