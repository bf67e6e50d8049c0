# Wen, Betken and Hang, Theorem 3.6: the excess risk against n_auxiliary (the 1/n_s term).
# The largest size measures the error of the source model alone.
dataset: {synthetic: {dimension: 1, alpha: 1, beta: 1}}
scenario: {kind: transfer, source_alpha: 10, n_source: 2000, n_test: 2000}
sweep:
  scenario.n_auxiliary: [50, 100, 200, 400, 800, 20000]
seeds: {base: 0, sources: 10, targets: 20}
model: {C: 1, schedule: {bandwidth: 1}, reference_class: true, scaling: none, calibrate: false}
methods: [ccp]
