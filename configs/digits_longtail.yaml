# Demo: scikit-learn's digits, long tail. Needs no download.
dataset: digits
scenario:
  kind: long_tail
  n_source: 500
  n_test: 500
  source_alpha: 1
  min_per_class: 1
seeds: {base: 0, sources: 10, targets: 10}
model: {preset: blend}
methods: [baseline, ccp, oracle]
