# A smoke test that needs no download: `klrbench run smoke --check`.
dataset: digits
scenario: {kind: long_tail, n_source: 500, n_test: 500, min_per_class: 3}
seeds: {base: 0, sources: 6, targets: 3}
model: {C: [10, 100], gamma: [0.005, 0.02], calibrate: false}
methods: [baseline, ccp]
# The ranges contain the means for every base seed from 0 to 19. With base seed 0, ccp is outside
# its ranges if its weights are ignored or inverted.
expect:
  baseline: {accuracy: [0.87, 0.935], cross_entropy: [0.24, 0.41]}
  ccp: {accuracy: [0.915, 0.96], cross_entropy: [0.18, 0.275]}
