# The tuned preset on six datasets, with Table 1's sample sizes for Satimage.
scenario: {kind: label_shift, n_source: 2400, n_unlabelled: 1200, n_test: 1200}
sweep:
  dataset: [satimage, gas-drift, letter, pendigits, texture, usps]
model: {preset: tuned}
methods: [baseline, ccp, ccp_shrunk, em, mapls, bbse, rlls]
