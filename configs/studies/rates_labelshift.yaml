# Wen, Betken and Hang, Theorem 3.4: the excess risk against n_source, with its bandwidth schedule.
scenario: {kind: label_shift, target_alpha: 10, n_unlabelled: 10000, n_test: 2000}
sweep:
  dataset:
    - {synthetic: {dimension: 1, alpha: 1, beta: 1}}
    - {synthetic: {dimension: 2, alpha: 1, beta: 0.5}}
    - {synthetic: {dimension: 2, alpha: 0.5, beta: 1}}
  scenario.n_source: [250, 500, 1000, 2000, 4000]
seeds: {base: 0, sources: 10, targets: 2}
model: {C: 1, schedule: {bandwidth: 1}, reference_class: true, scaling: none, calibrate: false}
methods: [ccp]
