"""Train the digit classifier, quantize it to int8, and write this folder's data files.

    pip install ".[examples]"
    python examples/digits/train.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository): 1,797 images of 8x8 pixels.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from PIL import Image
from sklearn.datasets import load_digits

from export import export_int8
from network import Network

FOLDER = Path(__file__).parent
LABELS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
SEED = 0
HELD_OUT = 360
EPOCHS = 60
BATCH = 32
LEARNING_RATE = 0.01


def train(images: np.ndarray, digits: np.ndarray, random: np.random.Generator) -> Network:
    """Adam, with the learning rate on a cosine."""
    network = Network(random)
    means = {name: np.zeros_like(value) for name, value in network.parameters.items()}
    squares = {name: np.zeros_like(value) for name, value in network.parameters.items()}
    batches = len(images) // BATCH
    step = 0
    for _ in range(EPOCHS):
        for batch in np.array_split(random.permutation(len(images)), batches):
            step += 1
            rate = LEARNING_RATE * (1 + np.cos(np.pi * step / (EPOCHS * batches))) / 2
            gradients = network.gradients(jitter(images[batch], random), digits[batch])
            for name, gradient in gradients.items():
                means[name] += 0.1 * (gradient - means[name])
                squares[name] += 0.001 * (gradient**2 - squares[name])
                mean, square = means[name] / (1 - 0.9**step), squares[name] / (1 - 0.999**step)
                network.parameters[name] -= rate * mean / (np.sqrt(square) + 1e-8)
    return network


def jitter(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Move half of the images by up to a pixel, so that their position is not learnt."""
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    corners = random.integers(0, 3, (len(images), 2))
    corners[random.random(len(images)) < 0.5] = 1
    return np.stack([padded[i, y : y + 8, x : x + 8] for i, (y, x) in enumerate(corners)])


def classify_with_litert(model: bytes, pixels: np.ndarray) -> np.ndarray:
    interpreter = Interpreter(
        model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    (image,), (scores,) = interpreter.get_input_details(), interpreter.get_output_details()
    digits = []
    for sample in (pixels.astype(np.int16) - 128).astype(np.int8):
        interpreter.set_tensor(image["index"], sample[np.newaxis])
        interpreter.invoke()
        digits.append(interpreter.get_tensor(scores["index"]).argmax())
    return np.array(digits)


def main() -> None:
    data = load_digits()
    pixels = np.round(data.images[..., np.newaxis] * 255 / 16).astype(np.uint8)
    images, digits = pixels / 255, data.target
    random = np.random.default_rng(SEED)
    held_out, training = np.split(random.permutation(len(images)), [HELD_OUT])

    network = train(images[training], digits[training], random)
    model = export_int8(network, calibration=images[training])

    (FOLDER / "digits.tflite").write_bytes(model)
    (FOLDER / "labels.txt").write_text("".join(f"{label}\n" for label in LABELS))
    seven = Image.fromarray(pixels[held_out[digits[held_out] == 7][0], :, :, 0])
    seven.save(FOLDER / "seven.png")
    seven.save(FOLDER / "seven.pgm")

    for kind, answers in (
        ("float, numpy", network.forward(images[held_out]).logits.argmax(axis=1)),
        ("int8, LiteRT", classify_with_litert(model, pixels[held_out])),
    ):
        right = np.count_nonzero(answers == digits[held_out])
        print(f"{kind}: {right} of {HELD_OUT} held-out images ({right / HELD_OUT:.1%})")


if __name__ == "__main__":
    main()
