"""QuaPy's quantifiers, applied to probabilities that are already computed."""

import numpy as np
from sklearn.dummy import DummyClassifier


def fit_quantifier(name, out_of_fold_proba, y, bandwidth=None):
    """Return the function from a batch's probabilities to its estimated class prevalences.

    `name` is "EMQ", "PACC" or "KDEy-ML".
    """
    from quapy.method.aggregative import EMQ, PACC, KDEyML

    # QuaPy reads only the classes of a classifier that it does not fit.
    classifier = DummyClassifier().fit(out_of_fold_proba, y)
    options = {"bandwidth": bandwidth} if bandwidth else {}
    quantifier_class = {"EMQ": EMQ, "PACC": PACC, "KDEy-ML": KDEyML}[name]
    quantifier = quantifier_class(classifier, fit_classifier=False, val_split=None, **options)
    # EMQ sets this attribute only when it fits the classifier itself.
    quantifier.train_prevalence = np.bincount(y) / len(y)
    quantifier.aggregation_fit(out_of_fold_proba, y)
    return quantifier.aggregate
