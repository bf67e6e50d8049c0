# Theorem 3 of Nie, Wang and Xie: the excess error against n_source.
dataset: {synthetic: {dimension: 1, alpha: 1, beta: 0.5}}
scenario: {kind: complementary, n_test: 5000}
sweep:
  model.ridge_schedule: [{r: 0.5, s: 1}, null]
  scenario.n_source: [125, 250, 500, 1000, 2000]
seeds: {base: 0, sources: 10, targets: 1}
# In one dimension the Laplace kernel's RKHS contains every Lipschitz function: r = 1/2 and s = 1.
model: {kernel: laplace, gamma: 4, scaling: none}
methods: [krr]
