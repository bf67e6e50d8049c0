# Demo: scikit-learn's digits, with three complementary labels per row. Needs no download.
dataset: digits
scenario: {kind: complementary, n_source: 800, n_ruled_out: 3}
seeds: {base: 0, sources: 6, targets: 1}
methods: [krr, klr, supervised]
