# ALOI's first 355 classes with Table 1's sample sizes for Dionis:
# label shift against target_classes.
dataset: {name: aloi, first_classes: 355}
scenario: {kind: label_shift, n_source: 14200, n_unlabelled: 7100, n_test: 14200}
sweep:
  scenario.target_classes: [355, 100, 30, 10]
seeds: {sources: 2, targets: 10}
model: {preset: paper}
methods: [baseline, ccp, oracle]
