"""The neural-network baseline for partial and complementary labels."""

from collections.abc import Iterator
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from klrbench.compute.arrays import FloatArray
from klrbench.estimators.complementary import BaseCandidateClassifier
from klrbench.estimators.parameters import (
    NONEMPTY_GRID,
    POSITIVE_INTEGER,
    make_choice_constraint,
    make_range_constraint,
    validate_parameters,
)
from klrbench.estimators.partial_label_losses import (
    EPSILON,
    LOSS_FUNCTIONS,
    compute_likelihood_loss,
    compute_proden_confidences,
)
from klrbench.estimators.validation import FLOAT_DTYPES, convert_tensor
from klrbench.kernel.losses import DEFAULT_NOISE_FLOOR
from klrbench.kernel.transition import compute_set_likelihood
from klrbench.shift.weighting import compute_softmax


def _import_torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise ImportError(
            "PartialLabelMLP needs PyTorch; install it with: pip install 'klrbench[gpu]'"
        ) from error
    return torch


def _compute_logits(weights: list[Any], X: Any) -> Any:
    """Return the logits of `X`. `weights` and `X` are both tensors or both NumPy arrays."""
    return (X @ weights[0] + weights[1]).clip(0) @ weights[2] + weights[3]


class PartialLabelMLP(BaseCandidateClassifier):
    """A network with one hidden layer, trained by Adam on a candidate matrix. It needs PyTorch.

    One network is trained for each pair of a learning rate and a weight decay. The pair and the
    epoch are selected by the likelihood of the candidate sets of held-out rows, so no true label is
    needed. The features are centred and divided by one common standard deviation.

    Parameters
    ----------
    loss : {"proden", "cc", "scl_nl", "forward"}, default="proden"
        "proden" (Lv et al., 2020) is the cross-entropy against the network's own probabilities,
        renormalised on the candidates and updated after each step. "cc" (Feng et al., 2020) is
        -log of the candidates' total probability. "scl_nl" (Chou et al., 2020) sums
        -log(1 - p(k|x)) over the ruled-out classes k. "forward" (Yu et al., 2018) is
        -log sum_y transition[y, k] p(y|x) for the ruled-out class k.
    transition : array-like of shape (n_classes, n_classes), default=None
        `transition[y][k]` is the probability that class k is ruled out for a row of true class y.
        Only "forward" uses it. None means uniform labels.
    hidden_units : int, default=500
        The width of the hidden layer.
    learning_rates : list of float, default=(0.001, 0.01)
        The learning rates to try.
    weight_decays : list of float, default=(0.0001, 0.001)
        The weight decays to try.
    batch_size : int, default=256
        The maximum number of rows in one step.
    max_epochs : int, default=200
        The maximum number of epochs of one network.
    n_iter_no_change : int, default=30
        A network's training stops after this many epochs without a lower validation loss.
    validation_fraction : float, default=0.1
        The fraction of the rows that is held out.
    random_state : int, RandomState or None, default=None
        The seed of the held-out rows, the initial weights and the batches.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, in the order of the probability columns.
    learning_rate_, weight_decay_, n_iter_ : float, float, int
        The selected learning rate, weight decay and number of epochs.
    best_loss_ : float
        The validation loss of the selected network.
    n_features_in_ : int
        The number of features seen in `fit`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ruled_out = (y + np.random.default_rng(0).integers(1, 3, len(y))) % 3
    >>> candidates = 1 - np.eye(3)[ruled_out]
    >>> from klrbench import PartialLabelMLP
    >>> network = PartialLabelMLP("cc", hidden_units=32, learning_rates=[0.01], random_state=0)
    >>> network.fit(X, candidates).score(X, y) > 0.8
    True
    """

    def __init__(
        self,
        loss: str = "proden",
        *,
        transition: ArrayLike | None = None,
        hidden_units: int = 500,
        learning_rates: ArrayLike = (1e-3, 1e-2),
        weight_decays: ArrayLike = (1e-4, 1e-3),
        batch_size: int = 256,
        max_epochs: int = 200,
        n_iter_no_change: int = 30,
        validation_fraction: float = 0.1,
        random_state: Any = None,
    ) -> None:
        self.loss, self.transition, self.hidden_units = loss, transition, hidden_units
        self.learning_rates, self.weight_decays = learning_rates, weight_decays
        self.batch_size, self.max_epochs = batch_size, max_epochs
        self.n_iter_no_change, self.validation_fraction = n_iter_no_change, validation_fraction
        self.random_state = random_state

    def fit(self, X: ArrayLike, candidates: ArrayLike) -> Self:
        """Train the networks, and keep the weights with the lowest validation loss.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The training features. They must be numeric, with no missing values.
        candidates : array-like of shape (n_rows, n_classes)
            The candidate matrix. An entry is 0 if the class was ruled out for the row, and 1 if it
            may be the true class. The class labels are the column names of a data frame, or
            otherwise 0, 1, ...

        Returns
        -------
        self
            The fitted estimator.
        """
        counts = ("hidden_units", "batch_size", "max_epochs", "n_iter_no_change")
        validate_parameters(
            self,
            loss=make_choice_constraint(*LOSS_FUNCTIONS),
            learning_rates=NONEMPTY_GRID,
            weight_decays=NONEMPTY_GRID,
            validation_fraction=make_range_constraint(0.001, 1),
            **dict.fromkeys(counts, POSITIVE_INTEGER),
        )
        torch = _import_torch()
        rows, matrix = self._validate_training_data(X, candidates)
        if len(rows) < 2:
            raise ValueError(f"X must have at least 2 rows, but has {len(rows)}")
        transition = None
        if self.loss == "forward" and self.transition is not None:
            transition = self._convert_transition(self.transition)
        self._mean, self._scale = rows.mean(axis=0), float(np.sqrt(rows.var(axis=0).mean())) or 1.0
        rng = check_random_state(self.random_state)
        validation_count = max(1, int(self.validation_fraction * len(rows)))
        held_out, train = np.split(rng.permutation(len(rows)), [validation_count])
        training_floor = EPSILON if self.loss == "forward" else 0.0
        # The validation loss has the kernel models' floor, so one wrong label cannot end training.
        X_train, targets, X_held_out, held_out_likelihood = (
            torch.tensor(array, dtype=torch.float32)
            for array in (
                self._standardize(rows[train]),
                compute_set_likelihood(matrix[train], training_floor, transition),
                self._standardize(rows[held_out]),
                compute_set_likelihood(matrix[held_out], DEFAULT_NOISE_FLOOR, transition),
            )
        )
        self.best_loss_ = np.inf
        for rate, decay in product(np.ravel(self.learning_rates), np.ravel(self.weight_decays)):
            losses = []
            for weights in self._iter_epochs(X_train, targets, float(rate), float(decay), rng):
                logits = _compute_logits(weights, X_held_out)
                losses.append(float(compute_likelihood_loss(logits, held_out_likelihood).mean()))
                if losses[-1] < self.best_loss_:
                    self.best_loss_, self.n_iter_ = losses[-1], len(losses)
                    self.learning_rate_, self.weight_decay_ = float(rate), float(decay)
                    self._weights = [weight.numpy().copy() for weight in weights]
                if len(losses) - np.argmin(losses) > self.n_iter_no_change:
                    break
        if not np.isfinite(self.best_loss_):
            raise ValueError(f"training diverged with learning_rates={self.learning_rates!r}")
        return self

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return each class's probability, in the order of `classes_`.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities. Each row sums to 1.
        """
        check_is_fitted(self, "n_iter_")
        rows = validate_data(self, convert_tensor(X), dtype=FLOAT_DTYPES, reset=False)
        return compute_softmax(_compute_logits(self._weights, self._standardize(rows)))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict the most probable class.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predicted class labels.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _standardize(self, X: FloatArray) -> FloatArray:
        return np.asarray((X - self._mean) / self._scale)

    def _iter_epochs(
        self, X: Any, targets: Any, learning_rate: float, weight_decay: float, rng: Any
    ) -> Iterator[list[Any]]:
        """Train a new network, and yield its weights after each epoch."""
        torch = _import_torch()
        layer_sizes = (X.shape[1], self.hidden_units), (self.hidden_units, targets.shape[1])
        # This is the initialisation of `torch.nn.Linear`, without PyTorch's global random state.
        weights = [
            torch.tensor(rng.uniform(-1, 1, shape) / inputs**0.5).float().requires_grad_()
            for inputs, outputs in layer_sizes
            for shape in ((inputs, outputs), outputs)
        ]
        optimizer = torch.optim.Adam(weights, learning_rate, weight_decay=weight_decay, fused=True)
        compute_loss, is_proden = LOSS_FUNCTIONS[self.loss], self.loss == "proden"
        loss_targets = targets / targets.sum(1, keepdim=True) if is_proden else targets
        for _ in range(self.max_epochs):
            order = torch.tensor(rng.permutation(len(X)))
            for batch in order.tensor_split(-(-len(X) // self.batch_size)):
                logits = _compute_logits(weights, X[batch])
                optimizer.zero_grad()
                compute_loss(logits, loss_targets[batch]).mean().backward()
                optimizer.step()
                if is_proden:
                    loss_targets[batch] = compute_proden_confidences(logits, targets[batch])
            yield [weight.detach() for weight in weights]
