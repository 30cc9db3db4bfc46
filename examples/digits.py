"""Train a small network on scikit-learn's handwritten digits with a gradient tape, and then freeze a layer.

The data is the test set of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak.
Writes digits_loss.png to the current directory.
"""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from tqdm import trange

import s2sgrad
from s2sgrad import GradientTape, Module, Variable, stop_gradient

EPOCHS, BATCH, RATE = 30, 32, 0.3


class Dense(Module):
    def __init__(self, inputs, outputs, rng):
        self.weights = Variable(rng.normal(size=(inputs, outputs)) * np.sqrt(2 / inputs))
        self.bias = Variable(np.zeros(outputs))

    def __call__(self, x):
        return x @ self.weights + self.bias


class Network(Module):
    def __init__(self, rng):
        self.hidden = Dense(64, 64, rng)
        self.output = Dense(64, 10, rng)
        self.frozen = False

    def __call__(self, images):
        features = np.maximum(self.hidden(images), 0.0)
        return self.output(stop_gradient(features) if self.frozen else features)


def cross_entropy(logits, labels):
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels])


@s2sgrad.function
def train_step(model, images, labels):
    with GradientTape() as tape:
        loss = cross_entropy(model(images), labels)
    gradients = tape.gradient(loss, model.trainable_variables)
    for variable, gradient in zip(model.trainable_variables, gradients, strict=True):
        if gradient is not None:
            variable.assign_sub(RATE * gradient)
    return loss, gradients


def plot(losses):
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    axes.semilogy(range(1, len(losses) + 1), losses)
    axes.set(xlabel="epoch", ylabel="cross entropy on the training images", title="Handwritten digits")
    figure.savefig("digits_loss.png")


def main():
    rng = np.random.default_rng(0)
    images, labels = load_digits(return_X_y=True)
    images = images / 16
    held_out, training = np.split(rng.permutation(len(images)), [len(images) // 5])

    model, losses = Network(rng), []
    for _ in (progress := trange(EPOCHS, unit="epoch")):
        batches = np.array_split(rng.permutation(training), len(training) // BATCH)
        losses.append(np.mean([train_step(model, images[batch], labels[batch])[0] for batch in batches]))
        progress.set_postfix(loss=losses[-1])
    plot(losses)
    accuracy = np.mean(model(images[held_out]).argmax(axis=1) == labels[held_out])
    print(f"accuracy on {len(held_out)} held-out images: {accuracy:.1%}")

    model.frozen = True
    batch = images[training[:BATCH]], labels[training[:BATCH]]
    explanation = train_step.explain(model, *batch)
    print("\nwith the hidden layer frozen:")
    for source, gradient in zip(explanation.sources, train_step(model, *batch)[1], strict=True):
        print(f"  {source.name}: {None if gradient is None else f'a gradient of shape {gradient.shape}'}")
    print(f"\n{explanation}")


if __name__ == "__main__":
    main()
