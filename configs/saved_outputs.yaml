# Prior estimators on a network's saved outputs, with tweak-one target priors.
# For your own network, set dataset: {path: valid.npz, test: test.npz}; each file has the arrays X and y.
dataset: alexandari-cifar10-valid
scenario: {kind: label_shift, source_prior: natural}
sweep:
  scenario.tweak_one: [0.3, 0.9]
model: {outputs: probabilities}
methods: [baseline, ccp, bayes, em, mapls, bbse, rlls, kdey]
