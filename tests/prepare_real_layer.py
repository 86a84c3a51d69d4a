"""Saves a trained model, one of its layers and their inputs. `make test-data` runs this, online.

The model is timm/resnet18.a1_in1k, by Ross Wightman, Hugo Touvron and Herve Jegou (Apache-2.0). The
photographs are as scikit-image bundles them: NASA's portrait of the astronaut Eileen Collins (public domain),
Stefan van der Walt's cat and Rachel Michetti's cup of coffee (both CC0).
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from skimage.data import astronaut, chelsea, coffee
from skimage.transform import resize_local_mean

from numpy_conv import convolve, windows

MODEL = "timm/resnet18.a1_in1k"
EARLIER_BLOCKS = ["layer1.0", "layer1.1", "layer2.0"]
LAYER = "layer2.1.conv1"
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def network_input(photograph):
    """Shrinks the middle square to 256x256, keeps the middle 224x224 and normalises them as in training."""
    side = min(photograph.shape[:2])
    top, left = ((length - side) // 2 for length in photograph.shape[:2])
    pixels = resize_local_mean(photograph[top:, left:][:side, :side] / 255, (256, 256), channel_axis=2)[
        16:240, 16:240
    ]
    return ((pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(2, 0, 1)[None]


def conv_and_norm(x, weights, conv, norm, stride=1):
    w = weights[f"{conv}.weight"]
    names = ["running_mean", "running_var", "weight", "bias"]
    mean, variance, scale, shift = (weights[f"{norm}.{name}"][:, None, None] for name in names)
    y = convolve(x, w, stride=stride, pad=w.shape[-1] // 2)
    return (y - mean) / np.sqrt(variance + 1e-5) * scale + shift


def residual_block(x, weights, block):
    shrinks = f"{block}.downsample.0.weight" in weights
    y = conv_and_norm(x, weights, f"{block}.conv1", f"{block}.bn1", stride=2 if shrinks else 1).clip(0)
    y = conv_and_norm(y, weights, f"{block}.conv2", f"{block}.bn2")
    if shrinks:
        x = conv_and_norm(x, weights, f"{block}.downsample.0", f"{block}.downsample.1", stride=2)
    return (x + y).clip(0)


def activations(x, weights, blocks):
    x = conv_and_norm(x, weights, "conv1", "bn1", stride=2).clip(0)
    x = windows(x, 3, stride=2, pad=1).max(axis=(-2, -1))  # nothing is negative, so zeros can pad it
    for block in blocks:
        x = residual_block(x, weights, block)
    return x


def main(path):
    path.parent.mkdir(exist_ok=True)
    photographs = np.concatenate([network_input(take()) for take in (chelsea, coffee, astronaut)])
    np.save(path.with_name("photographs.npy"), photographs.astype(np.float32))
    weights = load_file(
        shutil.copyfile(hf_hub_download(MODEL, "model.safetensors"), path.with_name("resnet18.safetensors"))
    )
    x = activations(photographs[-1:], weights, EARLIER_BLOCKS)
    partial = path.with_suffix(".partial.npz")
    np.savez_compressed(partial, x=x.astype(np.float32), w=weights[f"{LAYER}.weight"])
    partial.replace(path)
    print(f"{path}: {LAYER} of {MODEL}, and its input of shape {x.shape}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
