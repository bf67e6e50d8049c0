"""The training losses of `PartialLabelMLP`. Each maps logits and targets to one loss for each row.

They use only tensor methods, so this module does not import PyTorch.
"""

from typing import Any

# Added inside the logarithm of SCL-NL, and the minimum likelihood of forward correction.
EPSILON = 1e-6


def compute_likelihood_loss(logits: Any, likelihood: Any) -> Any:
    """Return -log sum_y likelihood[y] p(y|x).

    It is the CC loss if `likelihood` is the candidate mask, and forward correction if it is the
    transition matrix's column for the ruled-out class.
    """
    return -(logits.log_softmax(1) + likelihood.log()).logsumexp(1)


def compute_scl_nl_loss(logits: Any, candidates: Any) -> Any:
    """Return the sum of -log(1 - p(k|x)) over the classes k that are not among the `candidates`."""
    return -((1 - candidates) * (1 - logits.softmax(1) + EPSILON).log()).sum(1)


def compute_proden_loss(logits: Any, confidences: Any) -> Any:
    """Return the cross-entropy against the constant distribution `confidences`."""
    return -(confidences * logits.log_softmax(1)).sum(1)


def compute_proden_confidences(logits: Any, candidates: Any) -> Any:
    """Return the probabilities renormalised on the `candidates`, without a gradient."""
    return (logits.detach() + candidates.log()).softmax(1)


LOSS_FUNCTIONS = {
    "proden": compute_proden_loss,
    "cc": compute_likelihood_loss,
    "scl_nl": compute_scl_nl_loss,
    "forward": compute_likelihood_loss,
}
