"""Trains a small CNN on scikit-learn's digits, resumes from a checkpoint, and exports to ONNX.

    python examples/train_digits.py [folder]

Run it again with the same folder, and it goes on from the last epoch that it saved. It needs
scikit-learn, onnx and onnxruntime. The images are those of E. Alpaydin and C. Kaynak, "Optical
Recognition of Handwritten Digits", UCI Machine Learning Repository.
"""

import pathlib
import sys
import tempfile

import numpy as np
import onnxruntime
from sklearn.datasets import load_digits

import pijit
from pijit import nn

EPOCHS, BATCH, TRAINING_IMAGES = 12, 32, 1408


def forward(weights, images):
    x = nn.relu(nn.conv2d(images, weights["first.w"], weights["first.b"], padding=1))
    x = nn.relu(nn.conv2d(x, weights["second.w"], weights["second.b"], padding=1))
    x = nn.max_pool2d(x, 2)
    return nn.dense(x.reshape(len(x), 32 * 4 * 4), weights["last.w"], weights["last.b"])


def loss(weights, images, labels):
    return nn.cross_entropy(forward(weights, images), labels, label_smoothing=0.1)


class Trainer:
    def __init__(self):
        self.rng = np.random.default_rng(0)
        shapes = {"first": (16, 1, 3, 3), "second": (32, 16, 3, 3), "last": (10, 32 * 4 * 4)}
        self.weights = {}
        for name, shape in shapes.items():
            self.weights[f"{name}.w"] = np.empty(shape, np.float32)
            self.weights[f"{name}.b"] = np.empty(shape[0], np.float32)
        pijit.initialize(self.weights, {"*.w": self.he_normal, "*.b": 0})
        self.mean, self.variance = nn.zeros_like(self.weights), nn.zeros_like(self.weights)
        self.steps, self.epochs = np.zeros(1, int), 0

    def he_normal(self, shape):
        return self.rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)

    @pijit.jit(jit_syntax_level="STRICT")
    def step(self, images, labels):
        value, slopes = pijit.value_and_grad(loss)(self.weights, images, labels)
        nn.adam(self.weights, slopes, self.mean, self.variance, self.steps, lr=3e-3)
        return value


class Shuffled:
    """The batches, in a new order each time. The generator is saved with the trainer."""

    def __init__(self, images, labels, rng):
        self.images, self.labels, self.rng = images, labels, rng

    def __iter__(self):
        for chosen in self.rng.permutation(len(self.images)).reshape(-1, BATCH):
            yield self.images[chosen], self.labels[chosen]


def train(checkpoint, images, labels, epochs):
    trainer = Trainer()
    if checkpoint.exists():
        pijit.load_checkpoint(checkpoint, trainer)
        print(f"resumed after epoch {trainer.epochs}")
    batches = Shuffled(images, labels, trainer.rng)
    epoch = pijit.data_sink(trainer.step, batches, sink_size=len(images) // BATCH)
    while trainer.epochs < epochs:
        value = epoch()
        trainer.epochs += 1
        pijit.save_checkpoint(trainer, checkpoint)
        print(f"epoch {trainer.epochs:2}: loss {value:.3f}")
    return trainer


def split():
    """Images and labels for training, then those for testing."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.images))
    images = (digits.images[:, None] / 16).astype(np.float32)
    return [(images[part], digits.target[part]) for part in np.split(order, [TRAINING_IMAGES])]


def main(folder):
    training, (images, labels) = split()
    checkpoint, exported = folder / "digits.safetensors", folder / "digits.onnx"
    train(checkpoint, *training, epochs=EPOCHS // 2)  # As if the process had ended half way.
    weights = train(checkpoint, *training, epochs=EPOCHS).weights

    @pijit.jit
    def predict(images):
        return forward(weights, images)

    logits = predict(images)
    accuracy = np.mean(logits.argmax(axis=1) == labels)
    pijit.export(predict, images, path=exported, dynamic_axes={"images": [0]})
    (theirs,) = onnxruntime.InferenceSession(exported).run(None, {"images": images})
    difference = np.abs(theirs - logits).max()
    print(f"{accuracy:.1%} of {len(images)} unseen images are right")
    print(f"onnxruntime's logits differ by at most {difference:.1e}")
    return accuracy, difference


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        chosen = pathlib.Path(sys.argv[1] if len(sys.argv) > 1 else scratch)
        chosen.mkdir(parents=True, exist_ok=True)
        main(chosen)
