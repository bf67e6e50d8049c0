# Complementary labels: 1, 3 or 5 per row, on the 10,000 test images of MNIST and of Fashion-MNIST.
scenario: {kind: complementary}
sweep:
  dataset: [mnist-test, fashion-mnist-test]
  scenario.n_ruled_out: [1, 3, 5]
seeds: {base: 0, sources: 10, targets: 1}
methods: [krr, klr, supervised]
