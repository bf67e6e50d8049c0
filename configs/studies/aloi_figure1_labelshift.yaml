# Wen, Betken and Hang, Figure 1(b), on 355 ALOI classes instead of Dionis:
# accuracy against n_unlabelled.
dataset: {name: aloi, first_classes: 355}
scenario: {kind: label_shift, n_test: 7100}
sweep:
  scenario.n_source: [2500, 5000, 10000]
  scenario.n_unlabelled: [500, 1000, 2000, 3000, 5000]
seeds: {base: 0, sources: 3, targets: 10}
model: {preset: paper}
methods: [baseline, ccp]
