# Demo: scikit-learn's digits, label shift. Needs no download.
dataset: digits
scenario:
  kind: label_shift
  n_source: 500
  n_unlabelled: 400
  n_test: 400
  target_alpha: 1
  min_per_class: 1
seeds: {base: 0, sources: 10, targets: 10}
model: {preset: blend}
methods: [baseline, ccp, oracle]
