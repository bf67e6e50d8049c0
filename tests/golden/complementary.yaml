dataset: digits
scenario: {kind: complementary, n_source: 400, n_test: 400, n_ruled_out: 5}
seeds: {sources: 1, targets: 1}
model: {C: [1, 10], gamma: [0.005, 0.02]}
