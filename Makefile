PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

SCENARIOS := longtail labelshift transfer
EVIDENCE := labelshift labelshift_sparse labelshift_three_classes
TAILS := longtail longtail_min10 longtail_min50
ALOI := $(addprefix aloi_,$(SCENARIOS))
REFERENCE := results/reference
both = $(foreach data,satimage gas_sensor,$(addprefix $(data)_,$(1)))

.PHONY: demo docs test test-lowest lint smoke golden reproduce-table1 bench reference reference-aloi reference-ranked reference-complementary reference-zero-shot reference-figures

demo: $(VENV)/installed
	$(BIN)/klrbench run $(addprefix digits_,$(SCENARIOS) complementary)

reproduce-table1: $(VENV)/installed
	$(BIN)/klrbench reproduce table1

test: $(VENV)/installed-dev $(VENV)/installed-cluster
	$(BIN)/pytest -q -n auto --maxprocesses 4

# The tests, with the lowest version of each dependency that pyproject.toml admits.
test-lowest: $(VENV)/installed
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/lowest
	$(BIN)/uv pip install --quiet --python $(VENV)/lowest --only-binary numpy,scipy,pandas,pyarrow,pyyaml,matplotlib --resolution lowest-direct --editable .
	$(BIN)/uv pip install --quiet --python $(VENV)/lowest hypothesis openpyxl playwright polars pytest pytest-xdist
	$(VENV)/lowest/$(notdir $(BIN))/pytest -q -n auto --maxprocesses 4 $(ONLY)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/installed
	$(BIN)/python docs/build_api_reference.py

smoke: $(VENV)/installed
	$(BIN)/klrbench run configs/smoke.yaml --check

golden: $(VENV)/installed
	$(BIN)/klrbench run tests/golden/*.yaml --out results/golden
	for config in tests/golden/*.yaml; do cp results/golden/$$(basename $$config .yaml)/repeats.csv $${config%.yaml}.csv; done

bench: $(VENV)/installed-bench
	$(BIN)/python benchmarks/run.py $(ONLY)

# `reproduce` exits with 1 while a dataset is out of reach, and then says so in the table.
reference: $(VENV)/installed
	-$(BIN)/klrbench reproduce table1 --out $(REFERENCE)
	-$(BIN)/klrbench reproduce beyond-table1 --out $(REFERENCE)
	$(BIN)/klrbench run $(call both,$(EVIDENCE) $(TAILS)) --out $(REFERENCE)
	$(BIN)/klrbench table $(addprefix $(REFERENCE)/,$(call both,$(EVIDENCE))) --metric accuracy --notes full > $(REFERENCE)/label_shift_targets.md
	$(BIN)/klrbench table $(addprefix $(REFERENCE)/,$(call both,$(TAILS) longtail_100_draws transfer_100_draws)) --metric accuracy --notes full > $(REFERENCE)/long_tail_sources.md

reference-aloi: $(VENV)/installed
	$(BIN)/klrbench run $(ALOI) aloi_labelshift_target_classes $(addsuffix _tuned,$(ALOI)) --set seeds.sources=2 --out $(REFERENCE)
	$(BIN)/klrbench table $(addprefix $(REFERENCE)/,$(ALOI) $(addsuffix _tuned,$(ALOI))) --rows scenario,model --columns method --notes full > $(REFERENCE)/aloi.md
	$(BIN)/klrbench table $(REFERENCE)/aloi_labelshift_target_classes --metric accuracy --notes full > $(REFERENCE)/aloi_target_classes.md

reference-ranked: $(VENV)/installed
	$(BIN)/klrbench run ranked_longtail ranked_labelshift --out $(REFERENCE)
	$(BIN)/klrbench table $(REFERENCE)/ranked_longtail --ranks --figure $(REFERENCE)/ranked_longtail --notes full > $(REFERENCE)/ranked_longtail.md
	$(BIN)/klrbench table $(REFERENCE)/ranked_labelshift --ranks --metric accuracy,share_error --figure $(REFERENCE)/ranked_labelshift --notes full > $(REFERENCE)/ranked_labelshift.md

reference-complementary: $(VENV)/installed
	$(BIN)/klrbench reproduce complementary --out $(REFERENCE)

reference-zero-shot: $(VENV)/installed
	$(BIN)/klrbench run zero_shot_transfer --out $(REFERENCE)
	$(BIN)/klrbench table $(REFERENCE)/zero_shot_transfer --against ccp --notes full > $(REFERENCE)/zero_shot_transfer.md

reference-figures: $(VENV)/installed
	$(BIN)/klrbench reproduce rates --out $(REFERENCE)
	-$(BIN)/klrbench reproduce figure1 --out $(REFERENCE)

$(VENV)/installed: pyproject.toml
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 14) and 'klrbench needs Python 3.14 or later: make PYTHON=python3.14 ...')"
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	@echo > $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@echo > $@
