import pytest
import torch

from train.network.initial import random_weights
from train.network.model import CharLSTM
from train.network.sizing import Shape
from train.network.softmax import output_loss
from train.run.shampoo import Shampoo, inverse_root


def test_the_inverse_root_whitens():
    samples = torch.randn(6, 50, generator=torch.Generator().manual_seed(0))
    covariance = samples @ samples.T
    root = inverse_root(covariance)
    whitened = root @ covariance @ root / covariance.diagonal().mean()
    torch.testing.assert_close(whitened, torch.eye(6), atol=1e-3, rtol=0)


def test_weak_directions_of_the_gradient_move_nearly_as_far_as_strong_ones():
    generator = torch.Generator().manual_seed(0)
    matrix = torch.zeros(32, 4)
    optimizer = Shampoo([matrix], lr=0.1, momentum=0, weight_decay=0)
    for _ in range(100):
        matrix.zero_()
        matrix.grad = torch.randn(32, 4, generator=generator) * torch.tensor([1, 1, 0.05, 0.05])
        optimizer.step()
    assert matrix.norm() == pytest.approx(0.1 * 32**0.5)
    assert matrix[:, 2:].norm() > 0.6 * matrix[:, :2].norm()


def test_a_zero_gradient_moves_nothing():
    matrix = torch.ones(8, 3)
    matrix.grad = torch.zeros(8, 3)
    Shampoo([matrix], lr=0.1, momentum=0.9, weight_decay=0).step()
    assert torch.equal(matrix, torch.ones(8, 3))


@torch.no_grad()
def test_the_softmax_over_a_large_vocabulary_is_exact_in_blocks_and_close_when_sampled():
    torch.manual_seed(0)
    model = CharLSTM(random_weights(Shape((8,), 8), 6000, seed=0))
    top, targets = 2 * torch.randn(800, 8), torch.randint(6000, (800,))
    exact = torch.nn.functional.cross_entropy(model.predict(top), targets).item()
    assert output_loss(model, top, targets) / 800 == pytest.approx(exact, abs=1e-4)
    sampled = [output_loss(model, top, targets, negative_share=0.1).item() / 800 for _ in range(20)]
    assert len(set(sampled)) > 1
    assert sum(sampled) / 20 == pytest.approx(exact, abs=0.03)
