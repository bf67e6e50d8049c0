# Long-tail methods on 12 datasets and 2 imbalance ratios, for `klrbench table --ranks`.
scenario: {kind: long_tail}
sweep:
  dataset: [satimage, gas-drift, letter, pendigits, texture, optdigits,
            wall-robot, waveform-noise, theorem-proving, spambase, kr-vs-kp, cmc]
  scenario.imbalance_ratio: [10, 100]
seeds: {sources: 3, targets: 5}
model: {preset: tuned}
methods:
  - baseline
  - ccp
  - class_weighted
  - logit_adjusted
  - {name: blend_ccp, model: {preset: blend}, weights: ccp}
