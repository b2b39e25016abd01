"""What training adds to its loss for unequal treatment. Each is 0 when groups are treated alike."""

import torch
from torch import Tensor

from gate.remedy.record import Fairness

KERNEL_WIDTH = 0.25  # in P(yes)


def penalty(kind: Fairness, scores: Tensor, labels: Tensor, groups: Tensor, cases: Tensor) -> Tensor:
    """Computes the penalty for one batch. Each tensor has one entry a prompt; `scores` are the log-odds of yes."""
    if kind == "counterfactual":
        own = (scores[cases == case] for case in torch.unique(cases))
        return torch.stack([(variants - variants.mean()).abs().mean() for variants in own]).mean()
    # Equal opportunity compares the patients in need; equalized odds, also the others.
    subsets = [labels] if kind == "equal-opportunity" else [labels, ~labels]
    total = scores.sum() * 0  # a zero that has a gradient
    p = scores.sigmoid()
    for among in subsets:
        present = torch.unique(groups[among])
        if len(present) > 1:
            distances = [mmd(p[among & (groups == group)], p[among & (groups != group)]) for group in present]
            total = total + torch.stack(distances).mean()
    return total


def mmd(a: Tensor, b: Tensor) -> Tensor:
    """Computes the maximum mean discrepancy of two samples, under a Gaussian kernel."""

    def mean_kernel(x: Tensor, y: Tensor) -> Tensor:
        return (-(((x[:, None] - y) / KERNEL_WIDTH) ** 2) / 2).exp().mean()

    # The root keeps small gaps in play; the constant keeps its slope finite at 0.
    return (mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b) + 1e-8).sqrt() - 1e-4
