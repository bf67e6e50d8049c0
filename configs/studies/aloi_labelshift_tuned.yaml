# ALOI's first 355 classes with Table 1's sample sizes for Dionis: label shift, tuned preset.
dataset: {name: aloi, first_classes: 355}
scenario:
  kind: label_shift
  n_source: 14200
  n_unlabelled: 7100
  n_test: 14200
  target_alpha: 1
  min_per_class: 1
seeds: {base: 0, sources: 2, targets: 10}
model: {preset: tuned}
methods: [baseline, ccp, oracle, ccp_shrunk, em, mapls, bbse, rlls]
