# Labels that violate Assumption 1 of Nie, Wang and Xie: in rows of class 0, the class most often
# ruled out is class 0.
dataset: {synthetic: {dimension: 1, alpha: 1, beta: 0.5}}
scenario:
  kind: complementary
  n_test: 5000
  transition: [[0.6, 0.2, 0.2], [0.5, 0, 0.5], [0.5, 0.5, 0]]
sweep:
  model.ridge_schedule: [{r: 0.5, s: 1}, null]
  scenario.n_source: [125, 250, 500, 1000, 2000]
seeds: {base: 0, sources: 10, targets: 1}
# In one dimension the Laplace kernel's RKHS contains every Lipschitz function: r = 1/2 and s = 1.
model: {kernel: laplace, gamma: 4, scaling: none}
methods: [krr]
