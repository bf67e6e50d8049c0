dataset: digits
scenario: {kind: long_tail, n_source: 400, n_test: 400}
sweep: {scenario.kind: [long_tail, label_shift, transfer]}
seeds: {sources: 2, targets: 1}
model: {preset: paper}
methods: [baseline, ccp, oracle]
