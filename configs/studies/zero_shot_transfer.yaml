# Source-free transfer on a zero-shot model's logits, for several auxiliary sizes.
# docs/measurements/embeddings.md shows how to make wordnet-minilm.csv for KLRBENCH_DATA_DIR.
dataset: {name: wordnet-minilm, label: label}
scenario: {kind: transfer, n_test: 2000}
sweep:
  scenario.n_auxiliary: [13, 26, 65, 130, 390, 1300]
model: {outputs: logits}
methods: [baseline, ccp, calibrated]
