# Satimage, long tail, with at least 10 source rows in every class.
dataset: satimage
scenario:
  kind: long_tail
  n_source: 1500
  n_test: 1000
  source_alpha: 1
  min_per_class: 10
seeds: {base: 0, sources: 10, targets: 10}
model:
  preset: paper
  C: [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1]
  gamma: [0.015625, 0.03125, 0.0625, 0.125, 0.25, 0.5, 1]
  folds: 5
methods: [baseline, ccp, oracle]
