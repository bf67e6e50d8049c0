# Wen, Betken and Hang, Figure 1(c), on Dionis: accuracy against n_auxiliary.
dataset: dionis
scenario: {kind: transfer, n_test: 7100}
sweep:
  scenario.n_source: [2500, 5000, 10000]
  scenario.n_auxiliary: [500, 1000, 2000, 3000, 5000]
seeds: {base: 0, sources: 10, targets: 10}
model: {preset: paper}
methods: [baseline, ccp]
