# Prior estimators on 12 datasets and 3 Dirichlet parameters, for `klrbench table --ranks`.
scenario: {kind: label_shift, n_source: 700, n_unlabelled: 350, n_test: 350}
sweep:
  dataset: [satimage, gas-drift, letter, pendigits, texture, optdigits,
            wall-robot, waveform-noise, theorem-proving, spambase, kr-vs-kp, cmc]
  scenario.target_alpha: [10, 1, 0.1]
seeds: {sources: 5, targets: 10}
methods: [baseline, ccp, bayes, em, mapls, bbse, rlls, kdey]
