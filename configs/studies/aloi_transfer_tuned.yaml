# ALOI's first 355 classes with Table 1's sample sizes for Dionis: transfer, tuned preset.
dataset: {name: aloi, first_classes: 355}
scenario:
  kind: transfer
  n_source: 14200
  n_auxiliary: 5000
  n_test: 7100
  source_alpha: 1
  auxiliary_alpha: 10
  min_per_class: 1
seeds: {base: 0, sources: 2, targets: 10}
model: {preset: tuned}
methods: [baseline, ccp, oracle]
