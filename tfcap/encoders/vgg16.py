"""VGG-16 (Simonyan and Zisserman, 2015) up to fc7, after its ReLU: the papers' image features."""

import tensorflow as tf
from safetensors import safe_open

from tfcap.encoders.base import Encoder
from tfcap.encoders.checkpoints import HubCheckpoint

# The convolutions between two poolings, by their index in the checkpoint.
STAGES = [(0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)]
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class VGG16(Encoder):
    checkpoint = HubCheckpoint(
        repository="timm/vgg16.tv_in1k",
        revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        sha256="57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
        encoder_sha256="47a80ffb161c42148e2bd9fe99dd18bb0b305f8469e8b7b0f203605e89b2ed51",
        tensor_shapes={"pre_logits.fc1.weight": [4096, 512, 7, 7]},
    )

    def load_weights(self, tensors: safe_open) -> None:
        def load_layer(name: str, is_dense: bool = False) -> tuple[tf.Variable, tf.Variable]:
            # [height, width, inputs, outputs]
            kernel = tensors.get_tensor(f"{name}.weight").transpose(2, 3, 1, 0)
            kernel = kernel.reshape(-1, kernel.shape[-1]) if is_dense else kernel
            return self.create_variable(kernel), self.create_variable(
                tensors.get_tensor(f"{name}.bias")
            )

        self.stages = [[load_layer(f"features.{index}") for index in stage] for stage in STAGES]
        self.fully_connected = [
            load_layer(f"pre_logits.{name}", is_dense=True) for name in ("fc1", "fc2")
        ]

    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        x = (tf.cast(pixels, tf.float32) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
        x = tf.cast(x, self.compute_dtype)
        for stage in self.stages:
            for kernel, bias in stage:
                x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), bias))
            x = tf.nn.max_pool2d(x, 2, 2, "VALID")
        x = tf.reshape(x, [-1, x.shape[1:].num_elements()])
        for kernel, bias in self.fully_connected:
            x = tf.nn.relu(tf.nn.bias_add(tf.matmul(x, kernel), bias))
        return tf.cast(x, tf.float32)
