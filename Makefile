PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
BIN := .venv/bin
NOTEBOOKS = $(shell find nbs -name '*.ipynb' -not -path '*/.*' | sort)
OLDEST := PYTHONPATH=$(CURDIR)/.venv/oldest
QUARTO_ENV := $(CURDIR)/.quarto-env

.PHONY: demo test lint notebooks test-oldest export outputs docs bench bench-gpu

demo: .venv/.runtime  ## Train a small model on the sample proteins
	$(BIN)/python -m seqkit train seqkit/data/proteins.fasta.gz --out runs/demo

test: lint notebooks
	$(BIN)/pytest -q -n 2

# The folder comes before .venv's own packages, so torch and the compiled kernels are shared.
# The newer huggingface_hub in .venv announces a pytest plugin that the older one lacks.
test-oldest: .venv/oldest/.done  ## The tests that depend on transformers, under the oldest supported
	$(OLDEST) $(BIN)/python -c 'import transformers as t; assert t.__version__.startswith("4.57.")'
	$(OLDEST) $(BIN)/pytest -q -n 2 -p no:huggingface_hub \
	  $(patsubst %,tests/test_%.py,tokenizers nucleotides vocabularies reference packing trainer)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check -q .
	$(BIN)/python tools/check_pages.py
	$(BIN)/mypy

# nbdev_test also exits 0 when it finds nothing to run, so count the notebooks that it finished.
notebooks: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/nbdev_test --n_workers 2 --do_print > .venv/notebooks.log
	@count=$$(grep -o -e '- Completed' .venv/notebooks.log | wc -l); echo $$count notebooks passed; \
	test $$count -gt 0 && test $$count -eq $(words $(NOTEBOOKS))

export: .venv/.dev  ## Format the notebooks and write seqkit/ from them
	$(BIN)/ruff format -q .
	$(BIN)/nbdev_clean
	$(BIN)/nbdev_export

outputs: export  ## Run every notebook and store its outputs; or only NOTEBOOKS=nbs/x.ipynb
	$(BIN)/python tools/refresh_outputs.py $(NOTEBOOKS)
	$(BIN)/nbdev_clean

# Quarto's conda build works only in its activated environment.
docs: .venv/.dev  ## Render the site into _docs/ and check it
	rm -rf _proc _docs
	$(BIN)/python tools/prepare_pages.py
	if command -v quarto > /dev/null; then quarto render _proc --quiet; else \
	  conda=$$(command -v micromamba || command -v mamba || command -v conda) || \
	    { echo "make docs needs Quarto, or micromamba or conda to install it"; exit 1; }; \
	  { test -x "$(QUARTO_ENV)/bin/quarto" || \
	    "$$conda" create -y -q -p "$(QUARTO_ENV)" --override-channels -c conda-forge quarto; } && \
	  "$$conda" run -p "$(QUARTO_ENV)" quarto render _proc --quiet; fi
	mv _proc/_docs _docs
	$(BIN)/python tools/check_site.py _docs

bench: .venv/.dev  ## FASTA=proteins.fasta.gz measures on your own proteins; ONLY=storage, one section
	$(BIN)/python -m benchmarks $(addprefix --only ,$(ONLY)) $(FASTA)

bench-gpu: .venv/.runtime
	$(BIN)/python -m benchmarks.training $(FASTA)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/.runtime

.venv/oldest/.done: tests/oldest.txt | .venv/.dev
	rm -rf $(@D)
	$(BIN)/python -m pip install -q --no-deps --no-compile --target $(@D) -r $<
	touch $@
