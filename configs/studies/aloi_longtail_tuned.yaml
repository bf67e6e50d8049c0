# ALOI's first 355 classes with Table 1's sample sizes for Dionis: long tail, tuned preset.
dataset: {name: aloi, first_classes: 355}
scenario:
  kind: long_tail
  n_source: 14200
  n_test: 7100
  source_alpha: 1
  min_per_class: 1
seeds: {base: 0, sources: 2, targets: 10}
model: {preset: tuned}
methods: [baseline, ccp, oracle]
