# Demo: scikit-learn's digits, transfer. Needs no download.
dataset: digits
scenario:
  kind: transfer
  n_source: 500
  n_auxiliary: 400
  n_test: 500
  source_alpha: 1
  auxiliary_alpha: 10
  min_per_class: 1
seeds: {base: 0, sources: 10, targets: 10}
model: {preset: blend}
methods: [baseline, ccp, oracle]
