# The tuned preset on six datasets, with Table 1's sample sizes for Satimage.
scenario: {kind: long_tail, n_source: 1500, n_test: 1000}
sweep:
  dataset: [satimage, gas-drift, letter, pendigits, texture, usps]
model: {preset: tuned}
methods: [baseline, ccp]
