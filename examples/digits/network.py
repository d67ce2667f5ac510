"""The digit classifier in float, with its gradients. Weights are in TFLite's layouts."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

NARROW, WIDE, CLASSES = 16, 32, 10


class Activations(NamedTuple):
    convolution: np.ndarray
    depthwise: np.ndarray
    pointwise: np.ndarray
    pooled: np.ndarray
    logits: np.ndarray


class Network:
    """3x3 convolution, 3x3 depthwise, 1x1 convolution, 2x2 average pool, fully connected."""

    def __init__(self, random: np.random.Generator) -> None:
        self.parameters: dict[str, np.ndarray] = {}
        for layer, shape, fan_in, channels in (
            ("convolution", (NARROW, 3, 3, 1), 9, NARROW),
            ("depthwise", (1, 3, 3, NARROW), 9, NARROW),
            ("pointwise", (WIDE, 1, 1, NARROW), NARROW, WIDE),
            ("logits", (CLASSES, 4 * 4 * WIDE), 4 * 4 * WIDE, CLASSES),
        ):
            self.parameters[f"{layer}/weights"] = random.normal(0, np.sqrt(2 / fan_in), shape)
            self.parameters[f"{layer}/bias"] = np.zeros(channels)

    def weights(self, layer: str) -> np.ndarray:
        return self.parameters[f"{layer}/weights"]

    def bias(self, layer: str) -> np.ndarray:
        return self.parameters[f"{layer}/bias"]

    def forward(self, images: np.ndarray) -> Activations:
        def activate(layer: str, sums: np.ndarray) -> np.ndarray:
            return np.maximum(sums + self.bias(layer), 0)

        sums = np.einsum("nhwcyx,oyxc->nhwo", _windows(images), self.weights("convolution"))
        convolution = activate("convolution", sums)
        depthwise = activate("depthwise", _depthwise(convolution, self.weights("depthwise")[0]))
        pointwise = activate("pointwise", depthwise @ self.weights("pointwise")[:, 0, 0].T)
        pooled = pointwise.reshape(-1, 4, 2, 4, 2, WIDE).mean(axis=(2, 4))
        logits = pooled.reshape(len(images), -1) @ self.weights("logits").T + self.bias("logits")
        return Activations(convolution, depthwise, pointwise, pooled, logits)

    def gradients(self, images: np.ndarray, digits: np.ndarray) -> dict[str, np.ndarray]:
        """Of the mean cross-entropy, for each parameter."""
        seen = self.forward(images)
        gradients = {}

        def record(layer: str, weights: np.ndarray, error: np.ndarray) -> None:
            gradients[f"{layer}/weights"] = weights.reshape(self.weights(layer).shape)
            gradients[f"{layer}/bias"] = error.reshape(-1, error.shape[-1]).sum(axis=0)

        odds = np.exp(seen.logits - seen.logits.max(axis=1, keepdims=True))
        error = (odds / odds.sum(axis=1, keepdims=True) - np.eye(CLASSES)[digits]) / len(images)
        record("logits", error.T @ seen.pooled.reshape(len(images), -1), error)

        error = (error @ self.weights("logits")).reshape(seen.pooled.shape)
        error = error.repeat(2, axis=1).repeat(2, axis=2) / 4 * (seen.pointwise > 0)
        record("pointwise", np.einsum("nhwo,nhwc->oc", error, seen.depthwise), error)

        error = error @ self.weights("pointwise")[:, 0, 0] * (seen.depthwise > 0)
        record("depthwise", np.einsum("nhwc,nhwcyx->yxc", error, _windows(seen.convolution)), error)

        error = _depthwise(error, self.weights("depthwise")[0, ::-1, ::-1]) * (seen.convolution > 0)
        record("convolution", np.einsum("nhwo,nhwcyx->oyxc", error, _windows(images)), error)
        return gradients


def _windows(images: np.ndarray) -> np.ndarray:
    """The zero-padded 3x3 neighbourhood of each pixel, as two more axes."""
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return sliding_window_view(padded, (3, 3), axis=(1, 2))


def _depthwise(images: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("nhwcyx,yxc->nhwc", _windows(images), weights)
