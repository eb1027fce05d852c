"""Writes references.npz, the features that the encoders' PyTorch originals give.

With torch, transformers and timm installed: python -m tests.encoders.make_references
"""

import io
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision.transforms.functional as transforms
import transformers
from PIL import Image

from tests.image_files import build_reference_files


@torch.no_grad()
def main():
    images = [Image.open(io.BytesIO(file)) for file in build_reference_files()]

    features = {}
    for name in ("siglip", "siglip2"):
        repository = f"google/{name}-base-patch16-224"
        processor = transformers.AutoImageProcessor.from_pretrained(repository)
        # SigLIP 2 defaults to bilinear. tfcap has one preprocessing for all encoders.
        inputs = processor(images, return_tensors="pt", resample=Image.Resampling.BICUBIC)
        outputs = transformers.SiglipVisionModel.from_pretrained(repository).eval()(**inputs)
        features[name] = outputs.pooler_output
    # With each patch doubled along both sides, 4 x 4 cells divide the grid evenly.
    patches = outputs.last_hidden_state[:1].unflatten(1, (14, 14)).permute(0, 3, 1, 2)
    doubled = torch.nn.functional.interpolate(patches, scale_factor=2)
    features["siglip2_cells"] = torch.nn.functional.avg_pool2d(doubled, 7)[0].flatten(1).T

    model = timm.create_model("vgg16.tv_in1k", pretrained=True, num_classes=0).eval()
    squares = [image.resize((224, 224), Image.Resampling.BICUBIC) for image in images]
    pixels = torch.stack([transforms.to_tensor(square) for square in squares])
    mean, deviation = model.default_cfg["mean"], model.default_cfg["std"]
    features["vgg16"] = model(transforms.normalize(pixels, mean, deviation))

    path = Path(__file__).with_name("references.npz")
    np.savez_compressed(path, **{name: array.half().numpy() for name, array in features.items()})


if __name__ == "__main__":
    main()
