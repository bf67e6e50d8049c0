# A commented config to start from. Only `dataset` and `scenario.kind` are required.
dataset: digits
# dataset: satimage                                     # or gas-drift, dionis, aloi, letter, pendigits
# dataset: {openml: 182}
# dataset: {path: my.csv, label: class, ignore: [id]}   # the path is relative to this file
# dataset: {path: my.csv, group: patient}               # never splits the rows of one patient
# dataset: {path: train.csv, test: test.csv}            # a fixed train/test split

scenario:
  kind: long_tail          # long_tail | label_shift | transfer | complementary
  # n_source: 500          # training rows; the default sizes depend on the dataset
  # n_test: 400            # test rows
  # source_alpha: 1        # Dirichlet parameter of the source's class prior; smaller is more skewed
  # imbalance_ratio: 100   # instead of source_alpha: an exponential prior; or source_prior: natural
  # target_ratio: 0.1      # the target's class prior; or target_alpha, tweak_one or target_prior
  # min_per_class: 1       # minimum number of training rows in each class
  # label_shift also has n_unlabelled.
  # transfer also has n_auxiliary and auxiliary_alpha.
  # complementary has labels and n_ruled_out instead of the class-prior keys.

# One model is fitted on each source draw, and scored on each of its target draws.
seeds: {base: 0, sources: 10, targets: 10}

model:
  preset: blend            # blend | tuned | paper; the keys below override the preset
  # C: [0.1, 1, 10, 100, 1000]   # with both C and gamma, exactly that grid is searched
  # gamma: [0.01, 0.1, 1]
  # folds: 5               # cross-validation folds
  # centres: 2000          # number of Nyström centres for an approximate fit
  # scaling: standard      # standard | minmax | l2 | none

# methods: [baseline, ccp, oracle, class_weighted, logit_adjusted]
# methods: [baseline, ccp, bayes, ccp_shrunk, em, mapls, bbse, rlls, kdey]   # for label_shift
# methods: [krr, klr, supervised]                                            # for complementary

# metrics: [{name: mcc, function: "my.py:compute_mcc"}]   # compute_mcc(labels, proba) is a number
# save_predictions: true                                  # writes predictions.parquet
# display_names: {ccp: Logit adjustment}                  # names in tables and figures

# sweep: {scenario.n_source: [200, 400, 800]}   # runs every combination of the listed values
