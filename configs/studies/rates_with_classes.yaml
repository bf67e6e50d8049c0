# Theorem 3 of Nie, Wang and Xie: the excess error against the number of classes.
dataset: {synthetic: {dimension: 1, alpha: 1, beta: 0.5}}
scenario: {kind: complementary, n_source: 2000, n_test: 5000}
sweep:
  dataset.synthetic.classes: [3, 4, 6, 9, 14, 20]
seeds: {base: 0, sources: 10, targets: 1}
# In one dimension the Laplace kernel's RKHS contains every Lipschitz function: r = 1/2 and s = 1.
model: {kernel: laplace, gamma: 4, ridge_schedule: {r: 0.5, s: 1}, scaling: none}
methods: [krr]
