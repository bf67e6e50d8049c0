# Complementary labels: one per row on six datasets, and real candidate sets on three.
scenario: {kind: complementary}
sweep:
  dataset:
    - satimage
    - pendigits
    - texture
    - synthetic-control
    - yeast
    - usps
    - {name: lost, candidates: lost.candidates}
    - {name: msrcv2, candidates: msrcv2.candidates}
    - {name: birdsong, candidates: birdsong.candidates}
seeds: {base: 0, sources: 10, targets: 1}
methods: [krr, klr, supervised]
