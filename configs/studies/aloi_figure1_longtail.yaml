# Wen, Betken and Hang, Figure 1(a), on 355 ALOI classes instead of Dionis:
# accuracy against n_source.
dataset: {name: aloi, first_classes: 355}
scenario: {kind: long_tail, n_test: 7100}
sweep:
  scenario.n_source: [1250, 2500, 5000, 10000]
seeds: {base: 0, sources: 3, targets: 10}
model: {preset: paper}
methods: [baseline, ccp]
