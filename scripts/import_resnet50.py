#!/usr/bin/env python3
"""Turns ResNet-50 weights from timm or torchvision into a .caffemodel for the nets in configs/.

Needs NumPy and safetensors.
"""

import argparse
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import numpy.typing as npt
from safetensors import SafetensorError
from safetensors.numpy import load_file

Array = npt.NDArray[np.float32]
Layer = tuple[str, list[Array]]

# From proto/caffe_files.proto.
MODEL_LAYER, LAYER_NAME, LAYER_BLOB, BLOB_SHAPE, BLOB_DATA, SHAPE_DIMS = 100, 1, 7, 7, 5, 1


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def field(number: int, content: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(content)) + content


def encode(name: str, blobs: list[Array]) -> bytes:
    parts = [field(LAYER_NAME, name.encode())]
    for blob in blobs:
        shape = field(BLOB_SHAPE, field(SHAPE_DIMS, b"".join(map(varint, blob.shape))))
        parts.append(field(LAYER_BLOB, shape + field(BLOB_DATA, blob.astype("<f4").tobytes())))
    return field(MODEL_LAYER, b"".join(parts))


def layers(state: Mapping[str, Array]) -> Iterator[Layer]:
    def conv_norm(name: str, weights: Array, norm: str) -> Iterator[Layer]:
        yield name, [weights]
        yield f"{name}_bn", [state[f"{norm}.running_mean"], state[f"{norm}.running_var"], np.ones(1, "f")]
        yield f"{name}_scale", [state[f"{norm}.weight"], state[f"{norm}.bias"]]

    yield from conv_norm("stem", state["conv1.weight"][:, ::-1], "bn1")  # Our images are BGR.
    for stage, blocks in enumerate([3, 4, 6, 3], 1):
        for block in range(blocks):
            ours, theirs = f"res{stage + 1}{'abcdef'[block]}", f"layer{stage}.{block}"
            if block == 0:
                yield from conv_norm(
                    f"{ours}_skip", state[f"{theirs}.downsample.0.weight"], f"{theirs}.downsample.1"
                )
            for i in (1, 2, 3):
                yield from conv_norm(f"{ours}_{i}", state[f"{theirs}.conv{i}.weight"], f"{theirs}.bn{i}")
    yield "scores", [state["fc.weight"], state["fc.bias"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a .safetensors file")
    parser.add_argument("output", type=Path, help="the .caffemodel to write")
    args = parser.parse_args()
    try:
        model = b"".join(encode(*layer) for layer in layers(load_file(args.source)))
        args.output.write_bytes(model)
    except KeyError as name:
        sys.exit(f"{args.source} has no tensor {name}, so it is not timm's or torchvision's ResNet-50.")
    except (OSError, SafetensorError) as error:
        sys.exit(f"Cannot convert {args.source}: {error}")


if __name__ == "__main__":
    main()
