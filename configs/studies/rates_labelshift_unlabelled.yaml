# Wen, Betken and Hang, Theorem 3.4: the excess risk against n_unlabelled (the 1/n_q term).
# The largest size measures the error of the source model alone.
dataset: {synthetic: {dimension: 1, alpha: 1, beta: 1}}
scenario: {kind: label_shift, target_alpha: 10, n_source: 2000, n_test: 2000}
sweep:
  scenario.n_unlabelled: [50, 100, 200, 400, 800, 20000]
seeds: {base: 0, sources: 10, targets: 20}
model: {C: 1, schedule: {bandwidth: 1}, reference_class: true, scaling: none, calibrate: false}
methods: [ccp]
