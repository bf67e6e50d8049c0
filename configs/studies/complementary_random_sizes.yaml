# Complementary labels: a random number per row, with the distribution of Feng et al. (2020).
scenario: {kind: complementary, labels: random_size}
sweep:
  dataset: [satimage, pendigits, texture, synthetic-control, yeast, usps]
seeds: {base: 0, sources: 10, targets: 1}
methods: [krr, klr, supervised]
