dataset: digits
scenario: {kind: label_shift, n_source: 400, n_test: 400}
seeds: {sources: 2, targets: 1}
model: {preset: tuned}
methods: [baseline, ccp, ccp_shrunk, em, mapls, bbse, rlls]
